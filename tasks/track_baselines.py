"""Fill the track cache with the baselines on one test set, before a study's variants need them."""

import sys

from tasks.evaluate import evaluate_test_set
from tasks.stage import run_stage
from updatenet.rules.baselines import create_baseline


def main(name: str) -> None:
    with run_stage(f"evaluate@{name}", f"manifests/tests/{name}.json") as context:
        rates = None, *context.params.choose.linear_rates
        rules = {str(rate): create_baseline(rate) for rate in rates}
        print(f"Tracking the baselines on {name}")
        evaluate_test_set(context.params, name, lambda _: rules)


if __name__ == "__main__":
    main(sys.argv[1])
