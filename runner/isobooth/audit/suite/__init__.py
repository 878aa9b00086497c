"""Every audit case. Each module here defines one `group`."""

import importlib
import pkgutil

from isobooth.audit.cases import CaseGroup

CASE_GROUPS: list[CaseGroup] = [
    importlib.import_module(f"{__name__}.{module.name}").group for module in pkgutil.iter_modules(__path__)
]
AUDIT_CASES = [case for group in CASE_GROUPS for case in group.cases]
