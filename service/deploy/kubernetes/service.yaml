apiVersion: v1
kind: Service
metadata:
  name: rerankd
  labels:
    app.kubernetes.io/name: rerankd
spec:
  # Headless: a cluster IP would balance connections, and a gRPC client keeps one.
  clusterIP: None
  selector:
    app.kubernetes.io/name: rerankd
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    - {name: http, port: 8080, targetPort: http}
