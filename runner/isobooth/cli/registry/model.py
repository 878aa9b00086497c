"""Manage a provider's models. The service identifies each as PROVIDER/NAME.

examples:
  isobooth model add main gpt-realtime-2.1-mini --type tts
  isobooth model add main gpt-transcribe --type stt
"""

import argparse

from isobooth.cli.registry.common import SubcommandGroup, print_records, print_result, run_command
from isobooth.registry import Registry

__all__ = ["add_arguments", "run_command"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    subcommands = SubcommandGroup(parser)
    subcommands.add("add", _add_model, "provider", "name", account=True).add_argument(
        "--type", required=True, choices=["tts", "stt"], help="text-to-speech or speech-to-text"
    )
    subcommands.add("list", _list_models, account=True)
    subcommands.add("remove", _remove_model, "provider", "name", account=True)


def _add_model(registry: Registry, arguments: argparse.Namespace) -> None:
    """add a model, under the name that the vendor gives it"""
    model = registry.account(arguments.account).models.add(arguments.provider, arguments.name, type=arguments.type)
    print_result(arguments, model, f"Added the model {model.id}")


def _list_models(registry: Registry, arguments: argparse.Namespace) -> None:
    """list an account's models"""
    models = registry.account(arguments.account).models.all()
    print_records(
        arguments, models, "ID TYPE STATUS", ([model.id, model.type, model.problem or "ok"] for model in models)
    )


def _remove_model(registry: Registry, arguments: argparse.Namespace) -> None:
    """remove a model"""
    registry.account(arguments.account).models.remove(arguments.provider, arguments.name)
    model_id = f"{arguments.provider}/{arguments.name}"
    print_result(arguments, {"removed": model_id}, f"Removed the model {model_id}")
