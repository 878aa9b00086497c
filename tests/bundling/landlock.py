"""Python source that makes its process behave as on a kernel without Landlock."""

BLOCK_LANDLOCK = """
import errno, pyseccomp
outer_filter = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
outer_filter.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "landlock_create_ruleset")
outer_filter.load()
"""
