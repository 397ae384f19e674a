"""The checks of several programs, each of which forks the ranks that it needs from this process."""

import membership
import naming
import replicas
import surviving
import torch._dynamo  # noqa: F401  (an optimizer would import it in every rank)
from checking import checks_in, run_checks

run_checks(checks_in(membership, naming, replicas, surviving))
