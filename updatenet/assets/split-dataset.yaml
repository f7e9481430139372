stages:
  select:
    deps:
      - splits.yaml
