package ddl

import (
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/source"
)

// These names carry through the parser what its grammar has no words for.
const (
	virtualMark  = "trellisc: virtual"  // a constraint on a virtual generated column
	notNullMark  = "trellisc: not null" // a function in a CHECK that stands for NOT NULL column
	overlapsMark = "trellisc: overlaps" // the last column of a key WITHOUT OVERLAPS, whose index is no btree
	unheededMark = "trellisc: nothing"  // the target of a foreign key that promises no equal row
)

// rewriter turns a table's DDL in the grammar of PostgreSQL 17 and 18 into
// older DDL that gives the catalog the same columns and keys.
type rewriter struct {
	tokens []source.Token
	out    []string // parallel to tokens
}

func olderGrammar(statement source.Statement) string {
	w := rewriter{tokens: statement.Tokens()}
	for _, token := range w.tokens {
		w.out = append(w.out, token.Text)
	}
	for i := 0; i < len(w.tokens); {
		i = max(w.column(i), w.constraint(i), i+1)
	}
	var text strings.Builder
	for i, token := range w.tokens {
		if i > 0 {
			text.WriteString(statement.File.Text[w.tokens[i-1].End():token.Start])
		}
		text.WriteString(w.out[i])
	}
	return text.String()
}

// at reports whether the words start at token i. An empty word is any name.
func (w *rewriter) at(i int, words ...string) bool {
	if i < 0 || i+len(words) > len(w.tokens) {
		return false
	}
	for j, word := range words {
		if token := w.tokens[i+j]; !token.Is(word) && (word != "" || !token.IsName()) {
			return false
		}
	}
	return true
}

// replace puts text in place of the tokens from start up to end, and returns end.
func (w *rewriter) replace(start, end int, text string) int {
	clear(w.out[start:end])
	w.out[start] = " " + text + " "
	return end
}

// afterGroup returns the index after the parenthesis that closes the one at open.
func (w *rewriter) afterGroup(open int) int {
	depth := 0
	for i := open; i < len(w.tokens); i++ {
		if w.at(i, "(") {
			depth++
		} else if w.at(i, ")") {
			if depth--; depth == 0 {
				return i + 1
			}
		}
	}
	return len(w.tokens)
}

// column rewrites a part of a column's definition at token i, and returns where it ends, or 0.
func (w *rewriter) column(i int) int {
	switch {
	case w.at(i, "generated", "always", "as", "("):
		end := w.afterGroup(i + 3)
		if w.at(end, "stored") {
			return w.replace(i+3, end, "(NULL)")
		}
		if w.at(end, "virtual") {
			end++
		}
		return w.replace(i, end, `CONSTRAINT "`+virtualMark+`" CHECK (true)`)
	case w.at(i, "as", "identity", "("):
		return w.replace(i+2, w.afterGroup(i+2), "")
	case w.at(i, "set", "expression", "as", "("):
		return w.replace(i, w.afterGroup(i+3), "SET STATISTICS 0")
	case w.at(i, "set", "statistics", "default"):
		return w.replace(i+2, i+3, "0")
	case w.at(i, "access", "method", "default"):
		return w.replace(i+2, i+3, "heap")
	case w.at(i, "at", "local"):
		return w.replace(i, i+2, "")
	case w.at(i+1, "(") && w.tokens[i].Is("json_value", "json_query", "json_exists", "json_serialize"):
		return w.replace(i, w.afterGroup(i+1), "NULL")
	case w.at(i, "system_user"):
		// An ordinary name before PostgreSQL 16.
		return w.replace(i, i+1, `"system_user"`)
	}
	return 0
}

// constraint rewrites a part of a constraint at token i, and returns where it ends, or 0.
func (w *rewriter) constraint(i int) int {
	switch {
	case w.at(i, "check", "("):
		return w.replace(i+1, w.afterGroup(i+1), "(true)")
	case w.at(i, "not", "null") && w.startsElement(i):
		if !w.at(i+2, "") {
			return w.replace(i, i+2, "CHECK (true)") // of a domain
		}
		return w.replace(i, i+3, `CHECK ("`+notNullMark+`"(`+w.tokens[i+2].Text+`))`)
	case w.at(i, "not", "null", "no", "inherit"):
		return w.replace(i, i+2, `CHECK ("`+notNullMark+`"())`)
	case w.at(i, "alter", "constraint", "", "not", "enforced"):
		return w.replace(i, i+5, "DROP CONSTRAINT "+w.tokens[i+2].Text)
	case w.at(i, "alter", "constraint", "", "inherit"):
		return w.replace(i+3, i+4, "")
	case w.at(i, "alter", "constraint", "", "no", "inherit"):
		return w.replace(i+3, i+5, "")
	case w.at(i, "not", "enforced"):
		w.unheed(i)
		return w.replace(i, i+2, "")
	case w.at(i, "enforced") && !w.startsElement(i) && !w.at(i-1, "column"):
		return w.replace(i, i+1, "")
	case w.at(i, "without", "overlaps"):
		// Rows that do not overlap are distinct, so the key is a unique one still.
		return w.replace(i, i+2, `, "`+overlapsMark+`"`)
	case w.at(i, ",", "period", "", ")") && w.inForeignKey(i):
		w.unheed(i)
		return w.replace(i+1, i+2, "")
	}
	return 0
}

// startsElement reports whether token i, after any constraint name, starts an element of a table.
func (w *rewriter) startsElement(i int) bool {
	if w.at(i-2, "constraint", "") {
		i -= 2
	}
	return w.at(i-1, "(") || w.at(i-1, ",") || w.at(i-1, "add")
}

// inForeignKey reports whether token i is in one of the column lists of a foreign key.
func (w *rewriter) inForeignKey(i int) bool {
	for i > 0 && !w.at(i, "(") {
		i--
	}
	return w.at(i-2, "foreign", "key") || w.at(i-2, "references", "") || w.at(i-4, "references", "", ".", "")
}

// unheed points the foreign key that token i ends, if it ends one, at no table.
func (w *rewriter) unheed(i int) {
	for ; i >= 0 && !w.at(i, "check") && !w.at(i, "foreign"); i-- {
		if w.at(i, "references", "", ".", "") {
			w.replace(i+1, i+4, `"`+unheededMark+`"`)
			return
		}
		if w.at(i, "references", "") {
			w.replace(i+1, i+2, `"`+unheededMark+`"`)
			return
		}
	}
}
