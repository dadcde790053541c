from noxsift.cli.app import COMMANDS, CommandGroup


def list_commands():
    """Return every command, such as `screen` or `genetics build`."""
    names = []
    for name, load_command in COMMANDS.items():
        is_group = isinstance(command := load_command(), CommandGroup)
        names += [f"{name} {child}" for child in command.commands] if is_group else [name]
    return names
