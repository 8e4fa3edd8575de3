"""An audit's summary, and its findings, terminal tables, page and gate."""

from fairsel_fast.report.audit.summary import AuditSummary, summarize

__all__ = ["AuditSummary", "summarize"]
