# Values for prometheus-adapter's Helm chart, which give the autoscaler its metric. Not for kubectl.
rules:
  external:
    - seriesQuery: rerankd_requests_total{namespace!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
      name:
        as: rerankd_load_shed_ratio
      # The share of calls that lost depth to load, or were refused for it. The floor makes it 0 when there are none.
      metricsQuery: >-
        (sum(rate(rerankd_degradations_total{reason="load_shed",<<.LabelMatchers>>}[2m]))
        + sum(rate(rerankd_refusals_total{reason!="backend_queue",<<.LabelMatchers>>}[2m])))
        / clamp_min(sum(rate(rerankd_requests_total{code=~"OK|RESOURCE_EXHAUSTED",<<.LabelMatchers>>}[2m])), 0.1)
