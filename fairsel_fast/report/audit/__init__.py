"""The audit, and its summary's findings, terminal tables, page and gate."""

from fairsel_fast.report.audit.audit import Audit, summarize
from fairsel_fast.report.audit.audits import Audits
from fairsel_fast.report.audit.joint import JointSummary
from fairsel_fast.report.audit.summary import Summary

__all__ = ["Audit", "Audits", "JointSummary", "Summary", "summarize"]
