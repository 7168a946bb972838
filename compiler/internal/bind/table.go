package bind

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// namedItem binds a table, view or CTE in FROM.
func (s *scope) namedItem(ref *pg.RangeVar) item {
	name := ir.Name{Schema: ref.Schemaname, Name: ref.Relname}
	if c := s.cteNamed(name); c != nil {
		return s.cteItem(ref, c)
	}
	pinned := s.origin.Pinned[ref]
	if pinned == nil {
		relation := s.catalog.Relation(s.origin.SearchPath, name)
		if relation == nil {
			s.noRelation(ref, name)
			return failedItem(ref.Relname, ref.Alias)
		}
		pinned = relation.Pin()
	}
	switch relation := pinned.Relation; {
	case relation.StoredIn() != nil:
		s.checkSource(ref, relation.StoredIn())
		it := s.tableItem(ref, relation.StoredIn().Pin())
		it.top().relation = relation
		return it
	case relation.Unknown != "":
		s.undefined(ref, name.String(), relation.Unknown)
	case relation.Kind == catalog.Sequence:
		s.unsupported(ref, name.String()+" is a sequence, whose changes cannot be captured", "read the table that it numbers")
	case relation.Kind == catalog.MaterializedView:
		s.refuseMaterialized(ref, relation)
	case relation.Kind == catalog.CompositeType:
		s.invalid(ref, name.String()+" is a composite type, not a table", "")
	case relation.Kind == catalog.PlainView:
		return s.viewItem(ref, relation)
	default:
		s.checkSource(ref, relation)
		return s.tableItem(ref, pinned)
	}
	return failedItem(ref.Relname, ref.Alias)
}

func (s *scope) refuseMaterialized(ref *pg.RangeVar, view *catalog.Relation) {
	known := len(s.problems.Problems)
	s.unsupported(ref, ir.QuoteIdent(view.Name)+" is a materialized view, and REFRESH fires no trigger",
		"take it over too: copy its CREATE MATERIALIZED VIEW into the view file, after `SET trellis.take_over = on;`")
	if len(s.problems.Problems) > known {
		s.problems.Problems[known].Materialized = view.QualifiedName()
	}
}

func (s *scope) noRelation(ref *pg.RangeVar, name ir.Name) {
	if name.Schema == ir.CatalogSchema || name.Schema == "information_schema" || (name.Schema == "" && strings.HasPrefix(name.Name, "pg_")) {
		s.unsupported(ref, name.String()+" is a system catalog, whose changes cannot be captured", "copy what the view needs into a table")
		return
	}
	names := namesIn(s, name, func(in *catalog.Schema) map[string]*catalog.Relation { return in.Relations })
	for _, c := range s.ctes {
		names = append(names, c.name)
	}
	remedy := suggest(name.Name, names)
	for _, schema := range slices.Sorted(maps.Keys(s.catalog.Schemas)) {
		if other := s.catalog.Schemas[schema].Relations[name.Name]; other != nil && remedy == "" {
			remedy = "did you mean " + other.QualifiedName().String() + "?"
		}
	}
	if message := "table " + name.String() + " does not exist"; remedy == "" && len(s.catalog.Gaps) > 0 {
		s.notFound(ref, message, "give the file that creates it with --schema")
	} else {
		s.invalid(ref, message, cmp.Or(remedy, "give the file that creates it with --schema, or "+useDatabase))
	}
}

// checkSource refuses a table whose changes cannot all be captured.
func (s *scope) checkSource(ref *pg.RangeVar, r *catalog.Relation) {
	name := ir.QuoteIdent(r.Name)
	switch {
	case r.Kind == catalog.ForeignTable:
		s.refuse(ref, name+" is a foreign table, whose changes cannot be captured", "copy its rows into a local table")
	case r.Partitioned && !ref.Inh:
		s.refuse(ref, "ONLY "+name+" has no rows, as the table is partitioned", "remove ONLY")
	case r.Partitioned:
		s.checkPartitions(ref, r, map[*catalog.Relation]bool{})
	case len(s.catalog.Children(r)) > 0:
		s.refuse(ref, name+" has inheritance children, whose changes its triggers cannot tell from its own", "use declarative partitioning")
	}
	if r.RowSecurity && !s.declared.RowSecurityOff {
		s.refuse(ref, name+" has row security, and the maintained table would show what its policies hide",
			"to accept that, put `SET row_security = off;` before the view, and protect the maintained table yourself")
	}
}

func (s *scope) checkPartitions(ref *pg.RangeVar, r *catalog.Relation, seen map[*catalog.Relation]bool) {
	seen[r] = true
	for _, child := range s.catalog.Children(r) {
		if child.Kind == catalog.ForeignTable {
			s.refuse(ref, "partition "+ir.QuoteIdent(child.Name)+" is a foreign table, whose changes cannot be captured", "detach it, or copy its rows into a local partition")
		}
		if child.Partitioned && !seen[child] {
			s.checkPartitions(ref, child, seen)
		}
	}
}

func (s *scope) tableItem(ref *pg.RangeVar, pinned *catalog.Pinned) item {
	r := pinned.Relation
	if !s.countReads(ref, 1) {
		return failedItem(ref.Relname, ref.Alias)
	}
	e := &entry{alias: cmp.Or(ref.Alias.GetAliasname(), ref.Relname), aliased: ref.Alias != nil, relation: r}
	e.scan = &plan.Scan{Table: s.table(r), Alias: e.alias, Span: s.origin.span(ref)}
	fields := map[*catalog.Column]field{}
	for _, column := range r.Columns {
		f := s.newColumn(ref, column.Name, e.alias, declaredAs(column.Use))
		if f.missing = s.unknownColumn(column, map[*catalog.Type]bool{}); column.Virtual {
			f.missing = &missing{"column " + ir.QuoteIdent(column.Name) + " is a virtual generated column, which triggers cannot read",
				"write its expression in the view, or make the column STORED"}
		}
		s.notNull[f.column()] = column.NotNull || inPrimaryKey(r, column)
		fields[column], e.scan.Columns = f, append(e.scan.Columns, f.column())
	}
	for i, column := range pinned.Columns {
		if f, ok := fields[column]; ok {
			f.name = pinned.Names[i]
			e.fields = append(e.fields, f)
		}
	}
	e.fields = s.renamed(e.fields, words(ref.Alias.GetColnames()), false, ref, ir.QuoteIdent(e.alias))
	return item{rel: e.scan, entries: []*entry{e}}
}

func inPrimaryKey(r *catalog.Relation, column *catalog.Column) bool {
	key := r.PrimaryKey()
	return key != nil && slices.Contains(key.Columns, column)
}

func (b *binder) table(r *catalog.Relation) *plan.Table {
	if b.tables[r] != nil {
		return b.tables[r]
	}
	table := &plan.Table{Name: r.QualifiedName(), Partitioned: r.Partitioned}
	for _, column := range r.Columns {
		table.Columns = append(table.Columns, ir.Field{Name: column.Name, Type: b.irType(declaredAs(column.Use))})
	}
	for _, index := range r.Indexes {
		table.Indexes = append(table.Indexes, positions(r, index))
	}
	for _, constraint := range r.Constraints {
		switch columns := positions(r, constraint.Columns); {
		case len(columns) == 0 || slices.Contains(columns, -1):
		case constraint.Kind == catalog.ForeignKey:
			if constraint.References != nil {
				table.References = append(table.References, plan.Reference{Columns: columns, Table: constraint.References.QualifiedName()})
			}
		case constraint.Deferrable:
		case constraint.Kind == catalog.PrimaryKey:
			table.Key = columns
		default:
			table.Unique = append(table.Unique, columns)
		}
	}
	b.tables[r] = table
	return table
}

func positions(r *catalog.Relation, columns []*catalog.Column) []int {
	var places []int
	for _, column := range columns {
		places = append(places, slices.Index(r.Columns, column))
	}
	return places
}

func (s *scope) viewItem(ref *pg.RangeVar, view *catalog.Relation) item {
	name := ir.QuoteIdent(view.Name)
	q, started := s.views[view]
	switch {
	case view.Query == nil:
		s.undefined(ref, "view "+name, "its query could not be read")
		return failedItem(ref.Relname, ref.Alias)
	case started && q == nil:
		s.invalid(ref, "view "+name+" reads itself", "")
		return failedItem(ref.Relname, ref.Alias)
	case !started:
		from := &origin{Query: view.Query}
		if view.Query.File == "" {
			at := s.origin.span(ref)
			from.readAt, from.context = &at, "in view "+name+": "
		}
		s.views[view] = nil
		reads := s.reads
		q = s.newScope(from).statement(asSource)
		s.views[view], s.reads = q, reads
	}
	note(&s.inlining, s.inlining.views, view)
	it := s.sharedItem(ref, q)
	it.top().relation = view
	return it
}

// viewColumns returns the columns of a plain view, which are worked out when its row type is first needed. It is empty if they cannot be.
func (b *binder) viewColumns(view *catalog.Relation) []*catalog.Column {
	if stored := view.StoredIn(); stored != nil {
		view.Columns = stored.Columns
	}
	if view.Columns == nil && view.Query != nil {
		view.Columns = []*catalog.Column{} // for a view that faulty DDL makes need its own
		view.Columns = append(view.Columns, Columns(b.catalog, *view.Query, &diag.List{})...)
	}
	return view.Columns
}

func (s *scope) cteItem(ref *pg.RangeVar, c *cte) item {
	if c.query == nil {
		return s.previousItem(ref, c)
	}
	it := s.sharedItem(ref, c.query)
	// In PostgreSQL, * has the columns of SEARCH and CYCLE only in the query that has the WITH clause.
	if e := it.top(); c.level != s.level && !e.open {
		own := len(e.fields) - c.query.added
		e.fields = append(e.fields[:own], unstarred(e.fields[own:])...)
	}
	return it
}

// sharedItem is one use of a CTE or view.
func (s *scope) sharedItem(ref *pg.RangeVar, q *query) item {
	if !s.countReads(ref, max(q.reads, 1)) {
		return failedItem(ref.Relname, ref.Alias)
	}
	return s.queryItem(ref, q, ref.Relname, ref.Alias)
}
