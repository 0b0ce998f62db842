"""From study folders to their summary: each group's verdict, and how the groups compare."""

from collections.abc import Sequence
from os import PathLike

from outrange.verdicts.cautions import warnings_for
from outrange.verdicts.cohorts import cohorts_of
from outrange.verdicts.differences import differences
from outrange.verdicts.groups import summarize_group
from outrange.verdicts.results import Results, load_results
from outrange.verdicts.summary import Summary


def summarize(studies: Results | Sequence[str | PathLike[str]]) -> Summary:
    """Judge and compare the runs of study folders, without drawing or writing anything.

    `studies` are the folders, or what `load_results` has read from them. The summary's `figures`
    and `detail` are empty, for a report to fill in.
    """
    results = studies if isinstance(studies, Results) else load_results(studies)
    groups = [summarize_group(group) for group in results.groups]
    return Summary(
        name=" and ".join(dict.fromkeys(study.name for study in results.studies)),
        groups=groups,
        differences=differences(results.groups, groups),
        across_tasks=[cohort.summarize() for cohort in cohorts_of(results.groups, groups)],
        warnings=warnings_for(results.groups, groups),
        figures=[],
    )
