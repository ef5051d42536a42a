# ../grafana/provisioning/datasources/prometheus.yml, with Prometheus's name in compose.yaml.
apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData:
      # The scrape interval, from which Grafana works out the windows of rates.
      timeInterval: 15s
