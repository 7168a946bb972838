package bind

import "fmt"

// Limits on what a view may grow to once the views, CTEs and functions that it reads are expanded.
const (
	maxQueryDepth   = 100
	maxReads        = 1000
	maxRecordFields = 5000
	// maxCopied bounds the expression nodes that BETWEEN, IN, CASE and inlined functions repeat.
	maxCopied = 200_000
	// maxParts bounds the queries of a view, its FROM items, and the aggregates, window calls and subqueries of one SELECT.
	maxParts   = 5000
	maxColumns = 500_000
	// maxProblems bounds the report about text that is mostly wrong.
	maxProblems = 100
)

// PostgreSQL's own limits.
const (
	maxOutputs      = 1600
	maxTargets      = 1664
	maxJoinColumns  = 32767
	maxGroupingSets = 4096
)

const maintainAPart = "maintain a part of it as a view of its own, and read that"

// within reports whether binding can go on with this count. Past the limit it stops for good, as
// the rest of such a view could take long to bind, and would only be refused again. The message is given the limit.
func (s *scope) within(at node, count, limit int, message, remedy string) bool {
	if count > limit && !s.stopped {
		s.unsupported(at, fmt.Sprintf(message, limit), remedy)
		s.stopped = true
	}
	return !s.stopped
}

// countReads reports whether the query can take n more reads of tables.
func (s *scope) countReads(at node, n int) bool {
	s.reads += n
	return s.within(at, s.reads, maxReads, "the view reads tables more than %d times once its views and CTEs are expanded",
		"maintain an inner view on its own, and read that")
}

// countPart reports whether the view can take one more query or FROM item.
func (s *scope) countPart(at node, count *int) bool {
	*count++
	return s.within(at, *count, maxParts, "the view has more than %d queries, or as many FROM items", maintainAPart) &&
		s.within(at, s.columns, maxColumns, "the view's tables and subqueries have more than %d columns in all", maintainAPart)
}

// fitsTargets reports whether a query can compute this many values for each row.
func (s *scope) fitsTargets(at node, count int) bool {
	return s.within(at, count, maxTargets, "a query or a row can have at most %d columns, with those of GROUP BY and ORDER BY", "gather some in an array or in JSON")
}
