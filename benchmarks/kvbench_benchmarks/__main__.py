import argparse

from kvbench_launcher.system import exit_with

from .cases import (
    agreement,
    architectures,
    build,
    classes,
    compacted,
    decode,
    decoding,
    dialogue,
    estimate,
    export,
    families,
    footprint,
    formats,
    gpu,
    growth,
    host,
    kl,
    kvzip,
    learned,
    lengths,
    limits,
    llama,
    memory,
    record,
    reference,
    repeats,
    sampling,
    scripts,
    shard,
    single,
    startup,
    stream,
    sweep,
    table,
    templates,
    tokenizer,
)
from .support.program import DEFAULT_MODEL
from .support.random_model import random_model


def main() -> int:
    common = argparse.ArgumentParser(add_help=False)
    models = common.add_mutually_exclusive_group()
    models.add_argument("--model", help=f"a hub name or folder (default: {DEFAULT_MODEL})")
    models.add_argument(
        "--random-weights", action="store_true", help="a model of the default's shape, with no hub"
    )
    common.add_argument("--bundle", help="that model, already exported, for kvbench to load")
    common.add_argument("--threads", type=int, default=2, help="the CPU threads of each tool")
    parser = argparse.ArgumentParser(
        prog="benchmarks/run",
        epilog="$KVBENCH_BINARY names a program to measure in place of ./kvbench. "
        "The exit status is 1 if a target is missed or an output differs.",
    )
    commands = parser.add_subparsers(required=True, metavar="NAME")
    speed = (sweep, single, decoding, llama, compacted, startup, limits, growth, estimate)
    for module in (
        *speed,
        shard,
        memory,
        decode,
        formats,
        stream,
        gpu,
        host,
        table,
        dialogue,
        sampling,
        lengths,
        repeats,
        kl,
        templates,
        architectures,
        families,
        tokenizer,
        export,
        build,
        agreement,
        learned,
        footprint,
        kvzip,
        scripts,
        classes,
        reference,
        record,
    ):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(
            name, parents=[common], help=module.__doc__, description=module.__doc__
        )
        module.declare(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args()
    if options.random_weights:
        options.model = str(random_model("135m"))
    return 0 if options.run(options) else 1


exit_with(main)
