"""The arms that run on other servers, OpenSearch and Milvus, and the choice between them and the embedded ones."""
