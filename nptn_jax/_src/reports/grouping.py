"""Sorts records into tables, so that unlike runs never share one."""

import collections
from collections.abc import Callable, Iterable, Sequence

from nptn_jax._src import names
from nptn_jax._src.config import DataSettings
from nptn_jax._src.reports import plain_runs
from nptn_jax._src.reports.records import Record
from nptn_jax._src.reports.tables import Table
from nptn_jax._src.setting_rules import searches
from nptn_jax._src.studies.study import Study, cell_grid, cell_settings, has_cell, score_key


def _groups(records: Iterable[Record], key: Callable[[Record], object]) -> list[list[Record]]:
    groups = collections.defaultdict(list)
    for record in records:
        groups[repr(key(record))].append(record)
    return list(groups.values())


def _fits(record: Record, study: Study) -> bool:
    """Says whether `study` defines the record's cell as the record's own study did."""
    cell, own = (record.position.variant, record.position.condition), record.study
    assert own is not None
    if study.name != own.name or cell[0] not in study.all_variants:
        return False
    if cell[1] not in study.conditions or score_key(study) not in record.result:
        return False
    if not has_cell(study, *cell) or study.redraws != own.redraws:
        return False
    grid, tuned = cell_grid(study, *cell), record.position.tuned
    return (
        cell_settings(study, *cell) == cell_settings(own, *cell)
        and (bool(study.tune), grid.keys()) == (bool(own.tune), cell_grid(own, *cell).keys())
        and (not grid or study.tune_epochs == own.tune_epochs)
        and all(value in grid.get(name, ()) for name, value in tuned.items())
    )


def _by_definition(records: Sequence[Record]) -> Iterable[tuple[Study, list[Record]]]:
    """Groups records by the version of their study, which may have been edited between runs.

    Each run joins the newest version that it fits.
    """
    left = sorted(records, key=lambda record: -record.position.defined_at)
    while left:
        study = left[0].study
        assert study is not None
        fitting = {record for record in left if record is left[0] or _fits(record, study)}
        yield study, [record for record in records if record in fitting]
        left = [record for record in left if record not in fitting]


def _by_reduction(records: list[Record]) -> Iterable[list[Record]]:
    """Groups records by reduction. Layers that have none join every group, as its baseline."""
    reductions = {record.position.overrides["reduction"] for record in records} - {None}
    for reduction in sorted(reductions, reverse=True) or [None]:
        yield [r for r in records if r.position.overrides["reduction"] in (None, reduction)]


def _source_checksums(records: list[Record]) -> dict[str, str]:
    """Maps the checksum of each draw to one that all draws of the same data share.

    A draw belongs with those before it, unless one of them has the same number and other images.
    """
    shared, draws = dict[str, str](), dict[int | None, str]()
    for record in sorted(records, key=lambda record: record.position.defined_at):
        checksum = record.result["data_checksum"]
        if draws.get(record.config.draw, checksum) != checksum:
            draws.clear()
        draws[record.config.draw] = checksum
        shared.setdefault(checksum, next(iter(draws.values())))
    return shared


def _by_data(study: Study, records: list[Record]) -> list[list[Record]]:
    """Separates runs that should have seen the same images, but whose data checksums differ."""

    def kind_of_data(record: Record) -> object:
        own = {**study.all_variants[record.position.variant], **record.position.tuned}
        data = record.position.condition, [own.get(name) for name in DataSettings.names()]
        holds_out = searches(record.config.augment)  # It sets validation images aside by itself.
        cell = cell_settings(study, record.position.variant, record.position.condition)
        fewer = record.position.cut_short and cell.get("validation_fraction") == 0
        return data, holds_out, fewer

    ages: dict[Record, int] = {}
    for alike in _groups(records, kind_of_data):
        shared, seen = _source_checksums(alike), dict[str, int]()
        for record in sorted(alike, key=lambda record: -record.position.defined_at):
            ages[record] = seen.setdefault(shared[record.result["data_checksum"]], len(seen))
    return sorted(_groups(records, ages.get), key=lambda group: ages[group[0]])


def _by_recipe(study: Study, records: list[Record]) -> list[list[Record]]:
    """Separates records, so that no row pools runs with different code, first weights or defaults.

    The newest runs fill the first table. Rows whose BatchNorm statistics differ share no table
    either, unless the study chose those statistics. A frozen run has no choice of them.
    """

    def statistics(record: Record) -> str | None:
        own = cell_settings(study, record.position.variant, record.position.condition)
        chosen = own.get("batch_statistics") == record.config.batch_statistics
        if chosen or "batch_statistics" in study.tune or record.config.frozen:
            return None
        return record.config.batch_statistics

    def recipe(record: Record) -> object:
        free = {"seed", "dataset", "init_from", "pretrained", "implementation", "epochs"}
        free |= {"validation_fraction", "draw"}  # The data's checksum already shows a change there.
        config = {name: value for name, value in vars(record.config).items() if name not in free}
        return config, record.result["checksums"]

    tables = []
    newest_first = sorted(records, key=lambda record: -record.position.defined_at)
    kinds = [kind for kind in dict.fromkeys(map(statistics, newest_first)) if kind]
    for kind in kinds or [""]:
        recipes: dict[tuple[str, str, str], list[object]] = collections.defaultdict(list)
        versions = collections.defaultdict(set)
        for record in (r for r in newest_first if (statistics(r) or [*kinds, ""][0]) == kind):
            position = record.position
            seen = recipes[position.variant, position.condition, repr(position.tuned)]
            if recipe(record) not in seen:
                seen.append(recipe(record))
            versions[seen.index(recipe(record))].add(record)
        tables += [[r for r in records if r in versions[age]] for age in sorted(versions)]
    return tables


def tables_of(records: Sequence[Record]) -> list[Table]:
    """Sorts records into tables, ordered by study, with one last table for the runs of `train`.

    Within a study the longest schedule comes first. Schedules beyond the study's full length follow
    the others, and smoke tests come last.
    """
    tables = []
    for study, of_study in _by_definition([record for record in records if record.study]):
        for alike in _groups(of_study, lambda r: {**r.position.overrides, "reduction": None}):
            for reduced in _by_reduction(alike):
                for same_data in _by_data(study, reduced):
                    tables += [Table(study, group) for group in _by_recipe(study, same_data)]
    order = list(dict.fromkeys([*names.STUDIES, *(table.study.name for table in tables)]))
    tables.sort(key=lambda t: (order.index(t.study.name), t.smoke, t.extended, -t.epochs))
    tables = [each for table in tables for each in (table, table.averaged()) if each]
    plain = [record for record in records if not record.study]
    return [*tables, plain_runs.table(plain)] if plain else tables
