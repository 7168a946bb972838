package bind

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/bind/resolve"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// scope is what the names in one place of a query can mean.
type scope struct {
	*binder
	origin  *origin
	parent  *scope // where the enclosing query wrote this one
	level   *level
	entries []*entry
	ctes    []*cte // innermost last
	clause  clause
}

// clause says what may be called in a part of a query.
type clause struct {
	name                      string
	aggregates, windows, sets bool
}

// readsGroups reports whether the clause is GROUP BY, or one that is matched against it.
func (c clause) readsGroups() bool { return c.aggregates || c.sets }

// entry is a FROM item, as names see it.
type entry struct {
	alias  string // empty for a join that has none
	fields []field
	// qualifiedOnly is set below a join, whose own entry answers for bare column names.
	qualifiedOnly bool
	// open is set when a reported problem leaves the columns unknown.
	open   bool
	isJoin bool
	scalar bool // a function whose row is its only column

	rowType *catalog.Type // of a function that returns a composite type

	relation *catalog.Relation
	aliased  bool
	scan     *plan.Scan
	rowUses  int
	// extended is the input of the lowest outer join that can make the item's row NULL.
	extended *plan.Rel
	marker   *ir.Column // true in that input, and so NULL where it is missing
}

// reference is a place where the query reads a column of a FROM item.
type reference struct {
	level      *level
	expr       ir.Expr
	at         node
	aggregated bool
}

var systemColumns = []string{"ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"}

func (b *binder) newScope(o *origin) *scope {
	return &scope{binder: b, origin: o, level: newLevel(0)}
}

func (s *scope) resolver() resolve.Resolver {
	return resolve.Resolver{Catalog: s.catalog, Path: s.origin.SearchPath}
}

func (s scope) in(c clause) *scope {
	s.clause = c
	return &s
}

func (s scope) seeing(entries []*entry) *scope {
	s.entries = entries
	return &s
}

// read notes that the query uses f, which belongs to the query of owner.
func (s *scope) read(owner *scope, f field, at node) value {
	if f.missing != nil {
		return s.unreadable(at, f.missing)
	}
	s.references = append(s.references, reference{level: owner.level, expr: f.expr, at: at})
	f.at = at
	return f.value
}

func (s *scope) columnRef(ref *pg.ColumnRef) value {
	names := words(ref.Fields)
	name := names[len(names)-1]
	if len(names) == 1 {
		return s.bareName(ref, name)
	}
	if v, found := s.qualifiedParameter(ref); found {
		return v
	}
	owner, e := s.qualifier(ref)
	switch {
	case e == nil:
		return poison(ref)
	case isStar(ref.Fields):
		return s.wholeRow(owner, e, ref)
	}
	switch found := e.lookup(name); {
	case len(found) == 1:
		return s.read(owner, found[0], ref)
	case len(found) > 1:
		return s.invalid(ref, "column reference "+ir.QuoteIdent(name)+" is ambiguous", "give the columns of "+ir.QuoteIdent(e.alias)+" different names")
	case e.open:
		return poison(ref)
	case e.scan != nil && slices.Contains(systemColumns, name):
		return s.systemColumn(ref, name)
	}
	if row := s.wholeRow(owner, e, ref); s.isAttribute(name, row) {
		return s.apply(ref, ir.Name{Name: name}, row)
	}
	return s.invalid(ref, fmt.Sprintf("column %s.%s does not exist", ir.QuoteIdent(e.alias), ir.QuoteIdent(name)), s.columnHint(name, e))
}

func isStar(parts []*pg.Node) bool { return len(parts) > 0 && parts[len(parts)-1].GetAStar() != nil }

func (e *entry) lookup(name string) []field {
	var found []field
	for _, f := range e.fields {
		if f.name == name {
			found = append(found, f)
		}
	}
	return found
}

// columnsNamed returns the columns of s's own FROM items that a bare name can mean.
func (s *scope) columnsNamed(name string) []field {
	var found []field
	for _, e := range s.entries {
		if !e.qualifiedOnly {
			found = append(found, e.lookup(name)...)
		}
	}
	return found
}

func (s *scope) bareName(ref *pg.ColumnRef, name string) value {
	for owner := s; owner != nil; owner = owner.parent {
		switch found := owner.columnsNamed(name); {
		case len(found) == 1:
			return s.read(owner, found[0], ref)
		case len(found) > 1:
			return s.invalid(ref, "column reference "+ir.QuoteIdent(name)+" is ambiguous", owner.qualifyHint(name))
		case slices.ContainsFunc(owner.entries, func(e *entry) bool { return e.open }):
			return poison(ref)
		case slices.Contains(systemColumns, name) && slices.ContainsFunc(owner.entries, func(e *entry) bool { return e.scan != nil }):
			return s.systemColumn(ref, name)
		}
	}
	if owner, e := s.entryNamed(ir.Name{Name: name}); e != nil {
		return s.wholeRow(owner, e, ref)
	}
	if v, found := s.namedParameter(ref); found {
		return v
	}
	return s.invalid(ref, "column "+ir.QuoteIdent(name)+" does not exist", s.columnHint(name, nil))
}

func (s *scope) systemColumn(at node, name string) value {
	return s.unsupported(at, "system column "+name+" changes without a write that can be captured", "use a column of the table, such as its key")
}

func (s *scope) entryNamed(name ir.Name) (*scope, *entry) {
	for owner := s; owner != nil; owner = owner.parent {
		for _, e := range owner.entries {
			if name.Schema == "" && e.alias == name.Name {
				return owner, e
			}
			if name.Schema != "" && e.relation != nil && !e.aliased && e.alias == name.Name &&
				(e.relation.Schema.Name == name.Schema || s.origin.Pinned != nil && s.catalog.Relation(nil, name) == nil) {
				return owner, e
			}
		}
	}
	return nil, nil
}

// qualifier finds the FROM item that a qualified reference names, or reports that there is none.
func (s *scope) qualifier(ref *pg.ColumnRef) (*scope, *entry) {
	name := catalog.NameOf(ref.Fields[:len(ref.Fields)-1])
	if owner, e := s.entryNamed(name); e != nil {
		return owner, e
	}
	s.invalid(ref, "there is no "+name.String()+" in FROM that can be read here", s.entryHint(name.Name))
	return nil, nil
}

func (s *scope) entryHint(name string) string {
	var aliases []string
	for owner := s; owner != nil; owner = owner.parent {
		for _, e := range owner.level.entries {
			switch {
			case e.alias == name && owner != s:
				return "a subquery in FROM needs LATERAL to read the items before it"
			case e.alias == name:
				return "ON can read only the items of its own join, and a join's alias hides those inside it"
			case e.aliased && e.relation != nil && e.relation.Name == name:
				return "use the table's alias, " + ir.QuoteIdent(e.alias)
			}
			aliases = append(aliases, e.alias)
		}
		if len(owner.columnsNamed(name)) > 0 {
			return "to read a field of a column, write (" + ir.QuoteIdent(name) + ").field"
		}
	}
	return suggest(name, aliases)
}

// holders spells a column as each FROM item that has it would qualify it.
func (s *scope) holders(name string) []string {
	var spellings []string
	for _, e := range s.entries {
		if e.alias != "" && len(e.lookup(name)) > 0 {
			spellings = append(spellings, ir.QuoteIdent(e.alias)+"."+ir.QuoteIdent(name))
		}
	}
	return spellings
}

func (s *scope) qualifyHint(name string) string {
	if holders := s.holders(name); len(holders) > 1 {
		return "write " + strings.Join(holders, " or ")
	}
	return "give the columns different names"
}

// columnHint suggests a column of within, or of any FROM item if that is nil.
func (s *scope) columnHint(name string, within *entry) string {
	if holders := s.holders(name); len(holders) > 0 {
		return "did you mean " + holders[0] + "?"
	}
	var names []string
	for owner := s; owner != nil; owner = owner.parent {
		for _, e := range owner.entries {
			if within == nil || e == within {
				names = append(names, namesOf(e.fields)...)
			}
		}
	}
	return suggest(name, names)
}

// renamed gives the first fields the names of a column list.
func (s *scope) renamed(fields []field, names []string, open bool, at node, owner string) []field {
	if len(names) > len(fields) && !open {
		s.invalid(at, fmt.Sprintf("%s has %d columns, but %d names are given", owner, len(fields), len(names)), "")
	}
	fields = slices.Clone(fields)
	for i, name := range names {
		if i == len(fields) {
			fields = append(fields, s.newColumn(at, name, "", typ{}))
		}
		fields[i].name = name
	}
	return fields
}
