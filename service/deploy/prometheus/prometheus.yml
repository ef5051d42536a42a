# For `rerankd serve --http-port 8080` on the same host. To keep exemplars, start Prometheus with
# --enable-feature=exemplar-storage.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  # The alerts on servers that are down find them by a job name that starts with "rerankd".
  - job_name: rerankd
    static_configs:
      - targets: ["127.0.0.1:8080"]
