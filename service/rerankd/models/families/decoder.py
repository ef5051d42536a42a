"""A language model that is asked whether a passage is relevant, and the classifiers that were converted from one."""

from typing import NamedTuple

from rerankd.common.errors import ModelError
from rerankd.models.chat_templates import DOCUMENT, INSTRUCTION, QUERY
from rerankd.models.families.classifier import label_logit
from rerankd.models.families.family import Asked, Family
from rerankd.models.families.prompts import pair_encoder
from rerankd.models.files import ModelFiles
from rerankd.models.network import Output
from rerankd.models.steps import modules_of


class _Published(NamedTuple):
    """What a publisher trained its model on, to the letter. Their first releases have no template for a pair."""

    plain: str
    instructed: str
    yes: str
    no: str


def _chat(system: str, user: str, opening: str = "") -> str:
    return (
        f"<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\n{user}<|im_end|>\n<|im_start|>assistant\n{opening}"
    )


def _qwen3(instruction: str) -> str:
    return _chat(
        "Judge whether the Document meets the requirements based on the Query and the Instruct provided. "
        'Note that the answer can only be "yes" or "no".',
        f"<Instruct>: {instruction}\n<Query>: {QUERY}\n<Document>: {DOCUMENT}",
        "<think>\n\n</think>\n\n",
    )


def _mxbai(opening: str) -> str:
    return _chat(
        "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.",
        f"{opening}query: {QUERY}\ndocument: {DOCUMENT}\nYou are a search relevance expert who evaluates how well "
        "documents match search queries. For each query-document pair, carefully analyze the semantic relationship "
        "between them, then provide your binary relevance judgment (0 for not relevant, 1 for relevant).\nRelevance:",
    )


_WEB_SEARCH = "Given a web search query, retrieve relevant passages that answer the query"
_QWEN3 = _Published(_qwen3(_WEB_SEARCH), _qwen3(INSTRUCTION), "yes", "no")
_MXBAI = _Published(_mxbai(""), _mxbai(f"instruction: {INSTRUCTION}\n"), "1", "0")


def decoder(source: ModelFiles, asked: Asked) -> Family | None:
    if not source.facts["is_decoder"]:
        return None
    config = source.read_json("config.json")
    published = _published(source, config)
    generates = not any(name.endswith("SequenceClassification") for name in config.get("architectures") or ())
    if generates and not (published or source.facts["chat"]):
        raise ModelError(
            f"model {source.name} is a language model with no prompt for reranking; give its folder a "
            "chat_template.jinja that writes a message with the role query, and then one with the role document"
        )
    encoder, variant = pair_encoder(source, asked, published._asdict() if published else None)
    if not generates:
        return Family(encoder, Output.LOGITS, label_logit(source.name, source.facts["labels"]), variant)
    yes, no = _answers(source, published or _QWEN3)
    return Family(
        encoder,
        Output.NEXT_TOKEN,
        lambda rows: float(rows[0, yes] - (0 if no is None else rows[0, no])),
        (*variant, yes, no),
    )


def _published(source: ModelFiles, config: dict[str, str]) -> _Published | None:
    if source.tokenizer().token_to_id("<|im_start|>") is None:
        return None
    if config["model_type"] == "qwen2" and "mxbai" in f"{source.name} {config.get('_name_or_path')}".lower():
        return _MXBAI
    return _QWEN3 if config["model_type"] == "qwen3" else None


def _answers(source: ModelFiles, published: _Published) -> tuple[int, int | None]:
    """The tokens whose logits are compared."""
    for module in modules_of(source):
        if module.kind == "LogitScore":
            return module.config["true_token_id"], module.config.get("false_token_id")
    yes, no = map(source.tokenizer().token_to_id, (published.yes, published.no))
    if yes is None or no is None:
        raise ModelError(f"model {source.name} has no tokens for the answers {published.yes!r} and {published.no!r}")
    return yes, no
