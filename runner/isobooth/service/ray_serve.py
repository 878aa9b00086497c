"""The Ray Serve entry point: `serve run isobooth.service.ray_serve:build replicas=2`. Requires the `ray` extra."""

import os

from fastapi import FastAPI
from pydantic import Field
from ray import serve
from ray.serve import Application

from isobooth.registry import StorageError
from isobooth.registry.secret_cipher import MASTER_KEY_VARIABLE
from isobooth.service.options import ServiceOptions
from isobooth.service.process import create_standalone_app


class RayOptions(ServiceOptions):
    """`ServiceOptions`, plus the replica count and the CPUs per replica."""

    replicas: int = Field(default=2, ge=1)
    cpus: float = Field(default=1, ge=0)
    """Logical CPUs that Ray reserves for each replica."""


def build(options: RayOptions) -> Application:
    """Returns the Serve application for `options`. A replica raises `StorageError` if a required variable is unset."""

    def create_replica_app() -> FastAPI:
        # Without these variables, each node would silently create a separate registry.
        for variable in ("ISOBOOTH_DATABASE_URL", MASTER_KEY_VARIABLE):
            if not os.environ.get(variable):
                raise StorageError(f"{variable} is not set; replicas require the same value on every node")
        app = create_standalone_app(options)
        app.state.service.uses_proxy_request_id = True
        return app

    class Replica:
        pass

    deployment = serve.deployment(
        name="isobooth",
        num_replicas=options.replicas,
        # Ray's default is 5. With more than `slots`, overload gets a 429, and one account cannot fill Ray's queue.
        max_ongoing_requests=2 * options.slots,
        graceful_shutdown_timeout_s=options.effective_drain_seconds,
        ray_actor_options={"num_cpus": options.cpus},
    )
    return deployment(serve.ingress(create_replica_app)(Replica)).bind()
