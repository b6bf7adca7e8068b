"""Running a job in view of the user."""

from singa import dist
from singa._cli.output import remark, say
from singa._cli.progress import Bar
from singa._cli.summary import command_line, epoch_line, say_outcome
from singa._job.job import Job
from singa._train.checkpoint import Record


def run_in_view(job: Job) -> None:
    trainer, folder, options, found = job
    if dist.rank():  # rank 0 speaks for all
        trainer.run()
        trainer.scores()
        return
    position, steps, bar = trainer.position, len(trainer.train), Bar()

    def on_step() -> None:
        bar("Training", len(position.history) * steps + position.step, trainer.epochs * steps)

    def on_epoch(record: Record) -> None:
        with bar.lifted():
            say(epoch_line(record, trainer.epochs))

    try:
        for line in found.description:
            say(line)
        weights = sum(x.size() for x in trainer.net.get_params().values())
        say(f"Model: {options.model}, {weights:,} parameters, on {options.device}")
        if options.workers > 1:
            say(f"Workers: {options.workers}, sharing each batch of {options.batch_size}")
        if options.pretrained:
            trained = "only the new head" if options.head_only else "every layer"
            say(f"Pretrained: training {trained}")
        say(f"Run: {folder.path}")
        if position.step:
            say(f"Resuming epoch {len(position.history) + 1} after step {position.step} of {steps}")
        with bar:
            trainer.run(on_epoch, on_step)
    except KeyboardInterrupt:
        remark(f"Stopped. To continue:\n  {command_line('resume', folder.path)}")
        raise
    say_outcome(trainer, folder, options, found)
