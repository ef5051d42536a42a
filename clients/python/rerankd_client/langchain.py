"""A LangChain retriever. It needs `pip install 'rerankd-client[langchain]'`."""

from typing import Any

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables.config import run_in_executor
from pydantic import Field

from rerankd_client._client import Client
from rerankd_client._retrieving import metadata_of


class RerankdRetriever(BaseRetriever):  # type: ignore[misc]
    """`options` are keywords for `Client.search`, such as `filter` and `budget_ms`. Those of `invoke` replace them."""

    client: Client = Field(default_factory=Client)
    options: dict[str, Any] = Field(default_factory=dict)

    def _get_relevant_documents(self, query: str, *, run_manager: Any, **options: Any) -> list[Document]:
        result = self.client.search(query, **self.options | options)
        return [Document(hit.text, id=hit.id, metadata=metadata_of(hit, result)) for hit in result.hits]

    async def _aget_relevant_documents(self, query: str, *, run_manager: Any, **options: Any) -> list[Document]:
        return list(
            await run_in_executor(None, self._get_relevant_documents, query, run_manager=run_manager, **options)
        )
