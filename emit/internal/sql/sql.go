// Package sql assembles generated SQL. Names and values become Text only through
// Ident and Literal, and templates can only be constants, so nothing that a user
// wrote is ever read as SQL.
package sql

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/trellisc/trellisc/ir"
)

// Text is a piece of SQL. Its identifiers and literals hold no line break, so it can be indented freely.
type Text string

// template is unexported so that callers can pass only constants.
type template string

// Args gives the values of a template's {placeholders}.
type Args map[string]Text

// Ident quotes a name.
func Ident(name string) Text { return Text(ir.QuoteIdent(name)) }

// Name quotes a schema-qualified name.
func Name(name ir.Name) Text { return Text(name.String()) }

// Literal quotes a string.
func Literal(value string) Text { return Text(ir.QuoteLiteral(value)) }

// Literals returns a constant array of strings, for a parameter that gives it its type.
func Literals(values []string) Text {
	items := make([]string, len(values))
	for i, value := range values {
		items[i] = value
		if ir.QuoteIdent(value) != value {
			items[i] = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value) + `"`
		}
	}
	return Literal("{" + strings.Join(items, ",") + "}")
}

// Int returns a number.
func Int(value int) Text { return Text(strconv.Itoa(value)) }

// Bool returns true or false.
func Bool(value bool) Text { return Text(strconv.FormatBool(value)) }

// If returns text when the condition holds, and otherwise nothing.
func If(condition bool, text Text) Text {
	if condition {
		return text
	}
	return ""
}

var placeholder = regexp.MustCompile(`\{[a-zA-Z]+\}`)

// Fill replaces the placeholders of a template. A value of several lines is
// indented like the line it starts on, and a line left blank by an empty value is dropped.
func Fill(pattern template, args Args) Text {
	var lines []string
	for line := range strings.SplitSeq(strings.TrimPrefix(string(pattern), "\n"), "\n") {
		margin := line[:len(line)-len(strings.TrimLeft(line, " "))]
		filled := placeholder.ReplaceAllStringFunc(line, func(name string) string {
			value, known := args[strings.Trim(name, "{}")]
			if !known {
				return name
			}
			return strings.TrimPrefix(string(indent(value, margin)), margin)
		})
		if line == "" || strings.TrimSpace(filled) != "" {
			lines = append(lines, filled)
		}
	}
	return Text(strings.Join(lines, "\n"))
}

// Indent moves text one level to the right.
func Indent(text Text) Text { return indent(text, "  ") }

func indent(text Text, margin string) Text {
	lines := strings.Split(string(text), "\n")
	for i, line := range lines {
		if line != "" {
			lines[i] = margin + line
		}
	}
	return Text(strings.Join(lines, "\n"))
}

// Join puts a separator between the parts that are not empty.
func Join(parts []Text, separator Text) Text {
	var joined strings.Builder
	for _, part := range parts {
		if part == "" {
			continue
		}
		if joined.Len() > 0 {
			joined.WriteString(string(separator))
		}
		joined.WriteString(string(part))
	}
	return Text(joined.String())
}

// Lines puts each part on a line of its own.
func Lines(parts ...Text) Text { return Join(parts, "\n") }

// Paragraphs puts a blank line between parts.
func Paragraphs(parts ...Text) Text { return Join(parts, "\n\n") }

// Commas joins parts on one line.
func Commas(parts []Text) Text { return Join(parts, ", ") }

// lineWidth is the longest list that stays on one line.
const lineWidth = 90

func fits(line Text) bool { return len(line) <= lineWidth && !strings.Contains(string(line), "\n") }

// List returns the items that follow a keyword: on its line if they fit, else one to a line.
func List(items []Text) Text {
	if line := Commas(items); fits(line) {
		return If(line != "", " "+line)
	}
	return "\n" + Indent(Join(items, ",\n"))
}

// Parens returns items in parentheses: on one line if they fit, else one to a line.
func Parens(items []Text) Text {
	if line := Commas(items); fits(line) {
		return "(" + line + ")"
	}
	return Block(Join(items, ",\n"))
}

// Block returns text in parentheses, on lines of its own.
func Block(text Text) Text { return "(\n" + Indent(text) + "\n)" }

// And joins conditions: on one line if they fit.
func And(conditions []Text) Text {
	if line := Join(conditions, " AND "); fits(line) {
		return line
	}
	return Join(conditions, "\n  AND ")
}

// Map applies f to each item.
func Map[T any](items []T, f func(T) Text) []Text {
	texts := make([]Text, len(items))
	for i, item := range items {
		texts[i] = f(item)
	}
	return texts
}

// As names an item of a select list, unless it already has that name.
func As(value, name Text) Text {
	if _, last, _ := strings.Cut(string(value), "."); Text(last) == name && !strings.ContainsAny(string(value), " (:-") {
		return value
	}
	return value + " AS " + name
}

// Comment returns a comment of as many lines as the text needs.
func Comment(text Text) Text {
	lines := []Text{"--"}
	for word := range strings.FieldsSeq(string(text)) {
		if last := lines[len(lines)-1]; len(last)+len(word) >= 100 && last != "--" {
			lines = append(lines, "--")
		}
		lines[len(lines)-1] += " " + Text(word)
	}
	return Lines(lines...)
}

// Dollar quotes a body with a tag that does not occur in it.
func Dollar(tag template, body Text) Text {
	quote := "$" + Text(tag) + "$"
	for number := 1; strings.Contains(string(body), string(quote)); number++ {
		quote = "$" + Text(tag) + "_" + Int(number) + "$"
	}
	return quote + "\n" + body + "\n" + quote
}

// Select is a query, printed one clause to a line.
type Select struct {
	Distinct bool
	Items    []Text
	From     Text
	Where    []Text
	GroupBy  []Text
	OrderBy  []Text
	Limit    Text // the whole clause
}

// Text returns the query.
func (s Select) Text() Text {
	where := And(slices.Clone(s.Where))
	return Lines(
		"SELECT"+If(s.Distinct, " DISTINCT")+List(s.Items),
		If(s.From != "", "FROM "+s.From),
		If(where != "", "WHERE "+where),
		If(len(s.GroupBy) > 0, "GROUP BY"+List(s.GroupBy)),
		If(len(s.OrderBy) > 0, "ORDER BY"+List(s.OrderBy)),
		s.Limit,
	)
}

// Function is a function in PL/pgSQL.
type Function struct {
	Comment Text // what it keeps true
	Name    Text
	Params  []Text
	Returns Text
	Options Text
	Declare []Text
	Body    Text
	// Handlers are the WHEN clauses of its EXCEPTION section, if it has one.
	Handlers Text
}

// Text returns the statement that creates the function.
func (f Function) Text() Text {
	declare := If(Lines(f.Declare...) != "", "DECLARE\n"+Indent(Join(f.Declare, ";\n"))+";")
	return Lines(
		Comment(f.Comment),
		"CREATE FUNCTION "+f.Name+Parens(f.Params),
		"RETURNS "+f.Returns+" LANGUAGE plpgsql"+f.Options+" AS "+Dollar("", Lines(declare, "BEGIN", Indent(f.Body), If(f.Handlers != "", "EXCEPTION\n"+Indent(f.Handlers)), "END"))+";",
	)
}
