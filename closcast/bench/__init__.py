"""Times collectives as nccl-tests does, on closcast's agents and on their peers."""
