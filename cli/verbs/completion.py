from pathlib import Path

import click


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.option("--line", hidden=True, help="For the scripts: the command up to the cursor.")
@click.option("--word", hidden=True, help="The end of it that the shell is going to replace.")
def completion(shell: str, line: str | None, word: str | None) -> None:
    """Print the script that completes this command in a shell.

    It completes verbs, options, job ids, states, nodes and plugins.

    \b
    Examples:
      eval "$(nestor completion bash)"  # in ~/.bashrc; likewise for zsh, after compinit
      nestor completion fish > ~/.config/fish/completions/nestor.fish
    """
    if line is None:
        print(
            (Path(__file__).parents[1] / "completion" / "shells" / f"nestor.{shell}").read_text(),
            end="",
        )
        return
    from nestor.cli.completion.completing import answer

    root = click.get_current_context().find_root().command
    print(answer(root, line, word))
