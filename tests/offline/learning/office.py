"""A small collection whose answers no stock model could guess."""

import ir_measures
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd.models.defaults import CHEAP_MODEL

# Each kind of question is answered by a team, whose page never mentions it.
TOPICS = ["laptop", "salary", "parking", "holiday", "printer", "passport", "lunch", "password", "invoice", "badge"]
TEAMS = ["Alder", "Birch", "Cedar", "Elm", "Fir", "Hazel", "Larch", "Maple", "Oak", "Pine"]
WORDINGS = ["help with my {}", "{} problem", "who handles the {}", "question about a {}", "{} request", "new {} needed"]
DOCUMENTS = {
    **{team: f"The {team} team sits on floor {floor}." for floor, team in enumerate(TEAMS)},
    **{topic: f"A short history of the {topic}." for topic in TOPICS},
}
ASKED = {
    f"{topic}-{number}": (wording.format(topic), team)
    for topic, team in zip(TOPICS, TEAMS, strict=True)
    for number, wording in enumerate(WORDINGS)
}
MODELS = f'strong_model = "{CHEAP_MODEL}"\n'
UNSEEN = {f"I have trouble with the {topic}": team for topic, team in zip(TOPICS, TEAMS, strict=True)}


def run(*words, **flags):
    for name, given in flags.items():
        values = given if isinstance(given, list) else [] if given is None else [given]
        words += tuple(f"--{name.replace('_', '-')}={value}" for value in values)
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def write_qrels(path, answers):
    path.write_text("".join(f"{name} 0 {doc_id} 1\n" for name, doc_id in answers))
    return path


def ndcg(pages):
    scored = {query: {hit.id: -float(rank) for rank, hit in enumerate(hits)} for query, hits in pages.items()}
    return (ir_measures.nDCG @ 10).calc_aggregate({query: {team: 1} for query, team in UNSEEN.items()}, scored)
