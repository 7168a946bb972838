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
// It also knows DDL that every branch of an IF ends with.
type block struct {
	*Replayer
	guards []string // the condition of each open IF NOT EXISTS, or "" for any other branch or loop
	// wary is set where a statement may not run, or may fail unseen, for reasons that guards do not show.
	wary  bool
	gap   string
	steps []step
	forks []fork // one for each of guards
}

// step is a statement of DDL, with the guards and the wariness at its place.
type step struct {
	source.Statement
	guards []string
	wary   bool
}

// fork is an open IF, CASE or loop.
type fork struct {
	starts  []int // the first step of each branch
	hasElse bool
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
			b.add(statement, rest[0])
		}
	}
	for _, step := range b.steps {
		b.run(step)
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
		cases := 0 // a CASE in a condition has a THEN of its own
		for i, token := range tokens {
			switch {
			case token.Is(word) && cases == 0:
				return i + 1
			case token.Is("case") && i > 0:
				cases++
			case token.Is("end") && cases > 0:
				cases--
			}
		}
		return len(tokens)
	}
	for len(tokens) > 0 {
		length := 1
		switch first := tokens[0]; {
		case first.Is("begin", "declare"):
		case first.Is("if"):
			length = upTo("then")
			b.open(guard(tokens[1:length]))
		case first.Is("case", "for", "foreach", "while", "loop"):
			length = min(upTo("then"), upTo("loop"))
			b.open("")
		case first.Is("else", "elsif", "elseif", "when") && len(b.guards) > 0:
			if b.branch(first.Is("else")); !first.Is("else") {
				length = upTo("then")
			}
		case first.Is("exception", "when"):
			// What a handler does, and what follows it, is never certain.
			length = upTo("then")
			b.wary = true
		case first.Is("end"):
			if len(tokens) > 1 && tokens[1].Is("if", "loop", "case") && len(b.guards) > 0 {
				b.close()
			}
			return nil
		default:
			return tokens
		}
		tokens = tokens[length:]
	}
	return nil
}

func (b *block) open(guard string) {
	b.guards, b.forks = append(b.guards, guard), append(b.forks, fork{starts: []int{len(b.steps)}})
}

func (b *block) branch(isElse bool) {
	last := len(b.forks) - 1
	b.guards[last], b.forks[last] = "", fork{starts: append(b.forks[last].starts, len(b.steps)), hasElse: isElse}
}

// close ends a fork. The steps that all of its branches end with run in any case, so they move behind it.
func (b *block) close() {
	last := len(b.forks) - 1
	f := b.forks[last]
	if b.guards, b.forks = b.guards[:last], b.forks[:last]; !f.hasElse {
		return
	}
	branches := make([][]step, len(f.starts))
	for i, start := range slices.Backward(f.starts) {
		branches[i], b.steps = b.steps[start:], b.steps[:start]
	}
	var shared []step
	for endAlike(branches, last+1) {
		moved := step{guards: slices.Clone(b.guards)}
		for i, steps := range branches {
			end := steps[len(steps)-1]
			moved.Statement, moved.wary, branches[i] = end.Statement, moved.wary || end.wary, steps[:len(steps)-1]
		}
		shared = append(shared, moved)
	}
	slices.Reverse(shared)
	b.steps = append(b.steps, slices.Concat(append(branches, shared)...)...)
}

// endAlike reports whether all branches end with the same step, under no more than depth guards.
func endAlike(branches [][]step, depth int) bool {
	var words []string
	for _, steps := range branches {
		if len(steps) == 0 || len(steps[len(steps)-1].guards) > depth {
			return false
		}
		words = append(words, source.Words(steps[len(steps)-1].Text()))
	}
	return len(slices.Compact(words)) == 1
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

func (b *block) add(statement source.Statement, first source.Token) {
	if first.Is("execute") {
		b.AddGap(b.gap)
	}
	if first.Is("create", "alter", "drop") && !isIrrelevant(statement) {
		b.steps = append(b.steps, step{statement, slices.Clone(b.guards), b.wary})
	}
}

func (b *block) run(s step) {
	b.statement = s.Statement
	node, problem := Parse(s.Statement)
	if problem != nil {
		b.unparsed(problem)
		return
	}
	name, exists := b.addition(node)
	guarded := !slices.ContainsFunc(s.guards, func(guard string) bool {
		return name == "" || !strings.Contains(guard, ir.QuoteLiteral(name))
	})
	switch {
	case exists:
	case guarded && !s.wary:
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
