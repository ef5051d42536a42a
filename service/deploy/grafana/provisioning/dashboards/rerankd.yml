apiVersion: 1
providers:
  - name: rerankd
    type: file
    options:
      # Copy or mount ../../dashboards here.
      path: /var/lib/grafana/dashboards/rerankd
