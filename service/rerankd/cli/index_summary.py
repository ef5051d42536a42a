"""What `rerankd index` says when it has finished. Whatever it left out or removed is in here."""

from collections.abc import Iterator, Sequence

from rerankd.cli.left_out import left_out
from rerankd.cli.schema_summary import schema_lines
from rerankd.cli.search_output import printable
from rerankd.index.build.build import Built
from rerankd.index.manifest import Manifest
from rerankd.index.rollback import RolledBack
from rerankd.inputs.folder import Census
from rerankd.inputs.table import TABLE_FORMATS, find_name
from rerankd.offline.reports.words import counted


def summary(
    built: Built, census: Census, precomputed: bool, took_s: float, places: Sequence[str], served: Manifest | None
) -> Iterator[str]:
    """`served` is what the back ends held."""
    manifest = built.manifest
    reused_count = manifest.passage_count - built.embedded_count
    dense_arm = f"{built.embedded_count:,} embedded, {reused_count:,} reused" if manifest.dense else "no dense arm"
    if built.resumed_count:
        dense_arm += f", {built.resumed_count:,} of them from an interrupted build"
    yield (
        f"Indexed {counted(manifest.document_count, 'document')} as {counted(manifest.passage_count, 'passage')} "
        f"({'precomputed vectors' if precomputed else dense_arm}) in {took_s:.1f} s: {'; '.join(places)}"
    )
    if changes := built.changes:
        counts = f"{changes.added:,} added, {changes.changed:,} changed, {changes.removed:,} removed"
        if changes.removed:
            more = ", ..." if changes.removed > len(changes.some_removed) else ""
            counts += f" ({printable(', '.join(changes.some_removed))[:200]}{more})"
        yield f"Since the last build: {counts}."
    elif served:
        yield f"This replaces a build of {counted(served.document_count, 'document')}."
    yield from schema_lines(manifest, census)
    yield from left_out(census)
    if tables := [kind for kind in TABLE_FORMATS if kind in census.skipped_types and kind != ".json"]:
        yield f"To index the rows of the tables instead, add --include '*{tables[0]}'."
    for name, _ in manifest.settings.column_types:
        if manifest.metadata_fields is not None and not find_name(manifest.metadata_fields, [name]):
            yield f"No document has the field {name!r} yet, so its type has no effect."
    for name, _ in manifest.lexical.field_weights:
        if name != "title" and manifest.metadata_fields is not None and name not in manifest.metadata_fields:
            yield f"No document has the field {name!r}, so its weight has no effect."


def rollback_summary(done: RolledBack) -> Iterator[str]:
    manifest = done.manifest
    held = counted(manifest.document_count, "document")
    if done.write_count:
        held += f" and {counted(done.write_count, 'later write')}"
    renumbered = f", now published as generation {done.generation}" if done.generation != done.restored else ""
    yield f"Rolled {done.place} back from generation {done.replaced} to generation {done.restored}{renumbered}: {held}."
    if replaced := done.replaced_manifest:
        if (replaced.settings, replaced.schema) != (manifest.settings, manifest.schema):
            yield "Its options and schema came back with it, and later builds and writes follow them."
        parts = replaced.fingerprint_parts()
        if differing := [part for part, value in manifest.fingerprint_parts().items() if parts[part] != value]:
            yield (
                f"It differs in {' and '.join(differing)}. If you have learned or tuned on generation {done.replaced}, "
                "undo that too, with `rerankd learn --rollback --out DIR`."
            )
    yield "Mend the corpus or the options before the next build, which will replace this one."
