package bind

import (
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

func (s *scope) clock(at node) value {
	s.readsClock = true
	return value{expr: &ir.Clock{}, typ: builtin("timestamptz"), at: at}
}

// overClock reports whether e is computed from the clock.
func (b *binder) overClock(e ir.Expr) bool {
	return b.readsClock && ir.Contains(e, func(part ir.Expr) bool {
		column, _ := part.(*ir.Column)
		_, isClock := part.(*ir.Clock)
		return isClock || b.clocked[column]
	})
}

// clockTypes gives the type as which each keyword reads the clock.
var clockTypes = map[string]string{
	"current_date": "date", "current_time": "timetz", "current_timestamp": "timestamptz", "localtime": "time", "localtimestamp": "timestamp",
}

func keywordFunction(e *pg.SQLValueFunction) string {
	return strings.ToLower(strings.TrimSuffix(strings.TrimPrefix(e.Op.String(), "SVFOP_"), "_N"))
}

const maxClockPrecision = 6

func (s *scope) keywordValue(e *pg.SQLValueFunction) value {
	keyword := keywordFunction(e)
	if clockTypes[keyword] == "" {
		s.refuse(e, keyword+" depends on the reader's session, and the maintained table is the same for all readers", filterOnRead)
		return s.null(e, builtin("name"))
	}
	t := builtin(clockTypes[keyword])
	if strings.HasSuffix(e.Op.String(), "_N") {
		t.modifier.Parts = []string{strconv.Itoa(min(int(e.Typmod), maxClockPrecision))}
	}
	return s.convert(s.clock(e), t, catalog.Explicit)
}

// clockCall returns a call that reads the clock as an expression over ir.Clock.
func (s *scope) clockCall(at node, f *catalog.Function, args []value) (value, bool) {
	switch {
	case !f.Schema.IsBuiltin():
	case f.Name == "now", f.Name == "transaction_timestamp", f.Name == "statement_timestamp":
		return s.clock(at), true
	case f.Name == "age" && len(args) == 1 && args[0].typ.is("timestamp", "timestamptz"):
		today := s.convert(s.clock(at), builtin("date"), catalog.Explicit)
		midnight := s.convert(today, plain(args[0].typ.Base()), catalog.Explicit)
		age, _ := s.invoke(at, f.QualifiedName(), arguments{values: []value{midnight, args[0]}})
		return age, true
	}
	return value{}, false
}
