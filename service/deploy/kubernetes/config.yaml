apiVersion: v1
kind: ConfigMap
metadata:
  name: rerankd
data:
  # As it stands, Rerank only. For Search, add the keys in docs/how-to/opensearch-and-milvus.md.
  rerankd.toml: |
    log_format = "json"
    # Requests take up to six times this, which must fit in the pod's memory beside the models.
    max_bytes_in_flight = 134217728
    # Time for clients to hear that the pod is going, and then for its requests to end.
    drain_delay_s = 10
    drain_timeout_s = 25
    # A client looks for new pods only when a connection ends.
    max_connection_age_s = 60
