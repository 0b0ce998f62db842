"""Arguments that several commands take."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]
Device = Annotated[str, typer.Option(help="auto (CUDA, else the CPU), cpu, mps, cuda:1, ...")]
TaskName = Annotated[str, typer.Argument(help="A built-in task, or my_file.py:MyTask.")]
TaskOptions = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A task option, as in rule=convolution."),
]
Workers = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        help="Processes that share this machine's cores or GPUs; 0 for this one alone. "
        "By default, small runs get one for each core.",
    ),
]
