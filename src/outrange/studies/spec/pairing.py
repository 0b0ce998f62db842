"""Which models run on which tasks: all on all, unless a model names its own in `only_for`."""

from outrange.core.errors import InputError, located, unknown
from outrange.studies.spec.labels import MEMBER
from outrange.studies.spec.study import Study, Table
from outrange.usercode import shown


def pair_up(study: Study) -> list[tuple[int, int]]:
    """The numbers of each task and of each model that runs on it."""
    names = [_names(task) for task in study.tasks]
    pairs: list[tuple[int, int]] = []
    for m, model in enumerate(study.models):
        with located(f"model {shown(model['name'])}"):
            pairs += [(t, m) for t in _tasks_of(model, names)]
    if left_out := set(range(len(names))) - {t for t, _ in pairs}:
        task = names[min(left_out)][-1]
        raise InputError(f"no model runs on the task {task!r}. Add it to a model's only_for.")
    return sorted(pairs)


def _names(task: Table) -> list[str]:
    labels = [str(task[key]) for key in ("label", MEMBER) if key in task]
    written = [task["name"]] if isinstance(task["name"], str) else []
    return [*written, shown(task["name"]), *labels, *([", ".join(labels)] if labels else [])]


def _tasks_of(model: Table, names: list[list[str]]) -> list[int]:
    if (wanted := shown(model.get("only_for"))) is None:
        return list(range(len(names)))
    if not (isinstance(wanted, list) and wanted and all(isinstance(w, str) for w in wanted)):
        raise InputError('only_for needs names or labels of tasks, as in only_for = ["copy"].')
    known = dict.fromkeys(name for own in names for name in own)
    for name in wanted:
        if name not in known:
            raise InputError(f"only_for: {unknown('task', name, known)}")
    return [t for t, own in enumerate(names) if set(own) & set(wanted)]
