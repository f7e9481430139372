from updatenet.cli import main

main()
