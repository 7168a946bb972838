package catalog

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/trellisc/trellisc/ir"
)

// Query is a parsed SELECT that has not been bound.
type Query struct {
	Select  *pg.SelectStmt
	Aliases []string // the column names given after the view's name
	// SearchPath is the one in force where the query was written.
	SearchPath []string
	// Source is the text that was parsed, into which Select's locations point.
	// It starts at byte Offset of File.
	Source string
	File   string
	Offset int
	// Text is the SELECT of a plain view, without the statement around it.
	Text string
	// Names lists the names of relations and CTEs that Select reads.
	Names []*pg.RangeVar
	// Pinned holds what the names of relations meant when Pin was called.
	Pinned map[*pg.RangeVar]*Pinned
}

// Pinned is a relation with the columns that it had at some time.
type Pinned struct {
	Relation *Relation
	Columns  []*Column
	Names    []string // parallel to Columns
}

// Pin records what the query's relations and their columns are now. As in
// PostgreSQL, a plain view then follows renames, and its * does not grow.
func (q *Query) Pin(c *Catalog) {
	q.Pinned = map[*pg.RangeVar]*Pinned{}
	for _, name := range q.Names {
		if r := c.Relation(q.SearchPath, ir.Name{Schema: name.Schemaname, Name: name.Relname}); r != nil {
			q.Pinned[name] = r.Pin()
		}
	}
}

// IsAsWritten reports whether the names of the query's relations and their columns still mean what they did when it was pinned.
func (q *Query) IsAsWritten(c *Catalog) bool {
	for name, pinned := range q.Pinned {
		same := slices.EqualFunc(pinned.Columns, pinned.Names, func(column *Column, name string) bool { return column.Name == name })
		if !same || c.Relation(q.SearchPath, ir.Name{Schema: name.Schemaname, Name: name.Relname}) != pinned.Relation {
			return false
		}
	}
	return true
}

// HasStar reports whether the query uses columns without naming them.
func (q *Query) HasStar() bool {
	found := false
	Walk(q.Select.ProtoReflect(), func(node protoreflect.ProtoMessage) {
		_, isStar := node.(*pg.A_Star)
		join, _ := node.(*pg.JoinExpr)
		found = found || isStar || join.GetIsNatural()
	})
	return found
}

// Pin returns r with its present columns.
func (r *Relation) Pin() *Pinned {
	pinned := &Pinned{Relation: r}
	for _, column := range r.Columns {
		pinned.Columns = append(pinned.Columns, column)
		pinned.Names = append(pinned.Names, column.Name)
	}
	return pinned
}

// Walk calls visit for each node of a parse tree, parents first.
func Walk(node protoreflect.Message, visit func(protoreflect.ProtoMessage)) {
	visit(node.Interface())
	if wrapper, ok := node.Interface().(*pg.Node); ok {
		// Range would try each of the hundreds of variants in turn.
		if field := node.WhichOneof(node.Descriptor().Oneofs().Get(0)); wrapper != nil && field != nil {
			Walk(node.Get(field).Message(), visit)
		}
		return
	}
	node.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil:
		case field.IsList():
			for i := range value.List().Len() {
				Walk(value.List().Get(i).Message(), visit)
			}
		default:
			Walk(value.Message(), visit)
		}
		return true
	})
}
