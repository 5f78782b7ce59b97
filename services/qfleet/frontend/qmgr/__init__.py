"""Carries out qmgr's statements. The language itself is in `qfleet.pbs.qmgr`."""
