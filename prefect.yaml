# For a team's own Prefect server and a process work pool: see docs/running.md.
name: updatenet

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $UPDATENET_WORKSPACE }}"

deployments:
  - name: train-stages
    entrypoint: flows/train_stages.py:train_stages
    concurrency_limit: 1
    work_pool:
      name: updatenet
  - name: study
    entrypoint: flows/study.py:run_study
    concurrency_limit: 1
    work_pool:
      name: updatenet
