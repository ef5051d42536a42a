"""What the back ends on other servers, OpenSearch and Milvus, have in common."""
