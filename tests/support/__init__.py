"""What the integration tests share: real daemons and real ranks, bounded in time."""
