package bind

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/ir"
)

// node is any part of a parse tree.
type node = proto.Message

const useDatabase = "compile with --database-url to read the catalog from a server"

func (b *binder) report(class diag.Class, span ir.Span, message, remedy string) {
	b.failed = b.failed || class != diag.Warning
	if problem := (diag.Problem{Class: class, Span: span, Message: message}); !b.reported[problem] && !b.stopped {
		b.reported[problem] = true
		b.problems.Add(class, span, message, remedy)
		b.stopped = b.failed && len(b.reported) >= maxProblems
	}
}

// invalid reports SQL that PostgreSQL would reject too.
func (s *scope) invalid(at node, message, remedy string) value {
	s.report(diag.Invalid, s.origin.span(at), s.origin.context+message, remedy)
	return poison(at)
}

// unsupported reports valid SQL that cannot be bound.
func (s *scope) unsupported(at node, message, remedy string) value {
	s.report(diag.Unsupported, s.origin.span(at), s.origin.context+message, remedy)
	return poison(at)
}

// refuse reports SQL that can be typed, but not kept exact.
func (s *scope) refuse(at node, message, remedy string) {
	if !s.typesOnly {
		s.unsupported(at, message, remedy)
	}
}

// undefined reports an object whose definition the catalog lacks.
func (s *scope) undefined(at node, what, because string) value {
	return s.unreadable(at, unknownBecause(what, because))
}

func (s *scope) unreadable(at node, gap *missing) value {
	return s.unsupported(at, gap.message, gap.remedy)
}

// notFound reports a type, function or operator that something unread may define.
func (s *scope) notFound(at node, message, remedy string) value {
	if gaps := s.catalog.Gaps; len(gaps) > 0 {
		message += ", unless it comes from " + strings.Join(gaps, " or ")
		if remedy != "" {
			return s.unsupported(at, message, remedy+" (or "+useDatabase+")")
		}
		return s.unsupported(at, message, useDatabase)
	}
	return s.invalid(at, message, remedy)
}

// unrecognised refuses a node of a kind that the binder does not know.
func (s *scope) unrecognised(n *pg.Node) value {
	kind := strings.TrimPrefix(fmt.Sprintf("%T", n.GetNode()), "*pg_query.Node_")
	return s.unsupported(n, "this syntax ("+kind+") is not supported", "write it another way, or wrap it in an IMMUTABLE function")
}

// suggest proposes the candidate nearest to a misspelt name, or returns "".
func suggest(name string, candidates []string) string {
	best, nearest := "", min(len(name)/3+1, 4)
	for _, candidate := range slices.Sorted(slices.Values(candidates)) {
		if d := distance(strings.ToLower(name), strings.ToLower(candidate)); d < nearest && candidate != name {
			best, nearest = candidate, d
		}
	}
	if best == "" {
		return ""
	}
	return "did you mean " + ir.QuoteIdent(best) + "?"
}

// distance counts the insertions, deletions, changes and swaps that make a into b.
func distance(a, b string) int {
	var before, previous []int
	for i := range len(a) + 1 {
		row := make([]int, len(b)+1)
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = previous[j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				row[j] = 1 + min(before[j-2], previous[j], row[j-1])
			default:
				row[j] = 1 + min(previous[j-1], previous[j], row[j-1])
			}
		}
		before, previous = previous, row
	}
	return previous[len(b)]
}

// namesIn lists the keys of one map of each schema in which name is looked up.
func namesIn[T any](s *scope, name ir.Name, members func(*catalog.Schema) map[string]T) []string {
	var names []string
	for _, schema := range s.catalog.Search(s.origin.SearchPath, name) {
		names = slices.AppendSeq(names, maps.Keys(members(schema)))
	}
	return names
}

// words returns the text of a list of String nodes.
func words(nodes []*pg.Node) []string {
	texts := make([]string, len(nodes))
	for i, n := range nodes {
		texts[i] = n.GetString_().GetSval()
	}
	return texts
}
