package ddl

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

const maxBlockDepth = 4

// block follows the control flow of a DO block just far enough to know the
// guards that make DDL repeatable: IF NOT EXISTS (…) THEN, and a handler for duplicates.
type block struct {
	*Replayer
	guards []string // the condition of each open IF NOT EXISTS, or "" for any other branch or loop
	// wary is set where a statement may not run, or may fail unseen, for reasons that guards do not show.
	wary bool
	gap  string
}

func (r *Replayer) doBlock() {
	do := r.statement
	b := block{Replayer: r, gap: "the DO block at " + r.place()}
	tokens := do.Tokens()
	body := tokens[slices.IndexFunc(tokens, func(t source.Token) bool { return t.Kind == source.String })]
	if body.Text[0] != '$' || r.blockDepth >= maxBlockDepth {
		r.AddGap(b.gap)
		return
	}
	quote := strings.IndexByte(body.Text[1:], '$') + 2
	b.wary = isWary(source.Lex(body.Text[quote : len(body.Text)-quote]))
	r.blockDepth++
	for _, statement := range do.File.Split(body.Start+quote, body.End()-quote) {
		if rest := b.skipControl(statement.Tokens()); len(rest) > 0 {
			statement.Start = rest[0].Start
			b.run(statement, rest)
		}
	}
	r.blockDepth--
}

func isWary(tokens []source.Token) bool {
	handlers := false
	for i, token := range tokens[:max(len(tokens)-1, 0)] {
		next := tokens[i+1]
		handlers = handlers || (token.Is("exception") && next.Is("when"))
		if token.Is("return", "exit") || (handlers && token.Is("when", "or") && !strings.HasPrefix(next.Name(), "duplicate_")) {
			return true
		}
	}
	return false
}

// skipControl passes the words of PL/pgSQL that come before a statement.
func (b *block) skipControl(tokens []source.Token) []source.Token {
	upTo := func(word string) int {
		if i := slices.IndexFunc(tokens, func(t source.Token) bool { return t.Is(word) }); i >= 0 {
			return i + 1
		}
		return len(tokens)
	}
	for len(tokens) > 0 {
		length := 1
		switch first := tokens[0]; {
		case first.Is("begin", "declare"):
		case first.Is("if"):
			length = upTo("then")
			b.guards = append(b.guards, guard(tokens[1:length]))
		case first.Is("case", "for", "foreach", "while", "loop"):
			length = min(upTo("then"), upTo("loop"))
			b.guards = append(b.guards, "")
		case first.Is("else", "elsif", "elseif", "when") && len(b.guards) > 0:
			if b.guards[len(b.guards)-1] = ""; !first.Is("else") {
				length = upTo("then")
			}
		case first.Is("exception", "when"):
			// What a handler does, and what follows it, is never certain.
			length = upTo("then")
			b.wary = true
		case first.Is("end"):
			if len(tokens) > 1 && tokens[1].Is("if", "loop", "case") && len(b.guards) > 0 {
				b.guards = b.guards[:len(b.guards)-1]
			}
			return nil
		default:
			return tokens
		}
		tokens = tokens[length:]
	}
	return nil
}

// guard returns the strings in a condition of the form NOT EXISTS (…) THEN, or "" for any other.
func guard(tokens []source.Token) string {
	w := rewriter{tokens: tokens}
	if !w.at(0, "not", "exists", "(") || w.afterGroup(2) != len(tokens)-1 {
		return ""
	}
	var texts []string
	for _, token := range tokens {
		if token.Kind == source.String {
			texts = append(texts, token.Text)
		}
	}
	return strings.Join(texts, " ")
}

func (b *block) run(statement source.Statement, tokens []source.Token) {
	b.statement = statement
	if tokens[0].Is("execute") {
		b.AddGap(b.gap)
	}
	if !tokens[0].Is("create", "alter", "drop") || isIrrelevant(statement) {
		return
	}
	node, problem := Parse(statement)
	if problem != nil {
		b.unparsed(problem)
		return
	}
	name, exists := b.addition(node)
	guarded := !slices.ContainsFunc(b.guards, func(guard string) bool {
		return name == "" || !strings.Contains(guard, ir.QuoteLiteral(name))
	})
	switch {
	case exists:
	case guarded && !b.wary:
		b.apply(node)
	default:
		b.AddGap(b.gap)
		b.perhaps(node, "the DO block at "+b.place()+" may have changed it")
	}
}

// addition returns the name of the one thing that a statement adds, and whether that exists already.
func (b *block) addition(node *pg.Node) (name string, exists bool) {
	if stmt := node.GetAlterEnumStmt(); stmt != nil && !isRename(b.statement) {
		return stmt.NewVal, false
	}
	if stmt := node.GetAlterTableStmt(); len(stmt.GetCmds()) == 1 {
		table, command := b.relation(stmt.Relation), stmt.Cmds[0].GetAlterTableCmd()
		switch command.Subtype {
		case pg.AlterTableType_AT_AddColumn:
			return command.Def.GetColumnDef().GetColname(), false
		case pg.AlterTableType_AT_AddConstraint:
			name = command.Def.GetConstraint().GetConname()
			return name, b.constraint(table, name) != nil
		}
	}
	verb, kind, object := subject(b.statement.Head(headLength))
	switch {
	case verb != "create":
		return "", false
	case kind == "type" || kind == "domain" || kind == "table":
		return object.Name, b.cat.Type([]string{CreationSchema(b.cat, b.path)}, object) != nil
	case kind == "index":
		return object.Name, b.index(object) != nil
	}
	return object.Name, false
}

// perhaps keeps the catalog true whether or not a statement ran.
func (r *Replayer) perhaps(node *pg.Node, why string) {
	verb, kind, name := subject(r.statement.Head(headLength))
	rename := node.GetRenameStmt()
	switch table := r.cat.Relation(r.path, name); {
	case kind == "index" && verb == "drop":
		r.apply(node)
	case table != nil && node.GetAlterTableStmt() != nil:
		for _, command := range node.GetAlterTableStmt().Cmds {
			r.perhapsAlter(table, command.GetAlterTableCmd(), why)
		}
	case table != nil && rename.GetRenameType() == pg.ObjectType_OBJECT_COLUMN:
		r.doubtColumn(table, rename.Subname, why)
		r.doubtColumn(table, rename.Newname, why)
	case rename.GetRenameType() == pg.ObjectType_OBJECT_TABCONSTRAINT:
		if n := r.constraint(table, rename.Subname); n != nil && !n.isNotNull {
			r.dropNamed(n)
		}
	case node.GetAlterEnumStmt() != nil && !isRename(r.statement):
	case verb != "create" || kind == "view" || kind == "function":
		r.markUnknown(verb, kind, name, why)
	}
}

func (r *Replayer) perhapsAlter(table *catalog.Relation, command *pg.AlterTableCmd, why string) {
	switch command.Subtype {
	case pg.AlterTableType_AT_AddColumn:
		if name := command.Def.GetColumnDef().GetColname(); table.Column(name) == nil {
			r.doubtColumn(table, name, why)
		}
	case pg.AlterTableType_AT_DropColumn, pg.AlterTableType_AT_AlterColumnType:
		r.doubtColumn(table, command.Name, why)
	case pg.AlterTableType_AT_DropConstraint, pg.AlterTableType_AT_DropNotNull, pg.AlterTableType_AT_EnableRowSecurity,
		pg.AlterTableType_AT_SetUnLogged, pg.AlterTableType_AT_AddInherit:
		// To assume these is to promise less.
		if r.owns(&table.Object) {
			r.alterColumn(table, command, true)
			r.alterConstraint(table, command, true)
			r.alterProperty(table, command)
		}
	}
}

func (r *Replayer) doubtColumn(table *catalog.Relation, name, why string) {
	if !r.owns(&table.Object) {
		return
	}
	for _, member := range r.family(table, true) {
		if member.Column(name) == nil {
			member.Columns = append(member.Columns, &catalog.Column{Name: name})
		}
		column := member.Column(name)
		column.Unknown = why
		member.Constraints = slices.DeleteFunc(member.Constraints, func(key *catalog.Constraint) bool {
			return slices.Contains(key.Columns, column)
		})
	}
}
