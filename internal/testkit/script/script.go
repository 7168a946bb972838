// Package script runs SQL scripts a statement at a time, as psql does.
package script

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Statement is one statement of a script, without its semicolon or the comments before it.
type Statement struct {
	SQL string
	// Input is the data that follows COPY FROM STDIN.
	Input string
}

var (
	comment   = regexp.MustCompile(`^(?s:--[^\n]*|/\*.*?\*/)`)
	token     = regexp.MustCompile(`^(?s:[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|[\pL_][\pL\d_$]*|.)`)
	dollarTag = regexp.MustCompile(`^\$(?:[\pL_][\pL\d_]*)?\$`)
	copyIn    = regexp.MustCompile(`(?is)^COPY\b.*\bFROM\s+STDIN\b`)
)

// Split cuts a script at its semicolons. It does not know nested comments or BEGIN ATOMIC bodies.
func Split(text string) []Statement {
	var statements []Statement
	for text = skipComments(text); text != ""; text = skipComments(text) {
		end := statementEnd(text)
		statement := Statement{SQL: strings.TrimSpace(text[:end])}
		text = text[min(end+1, len(text)):]
		if copyIn.MatchString(statement.SQL) {
			statement.Input, text, _ = strings.Cut(text, "\n\\.")
			_, statement.Input, _ = strings.Cut(statement.Input+"\n", "\n")
		}
		if statement.SQL != "" {
			statements = append(statements, statement)
		}
	}
	return statements
}

func skipComments(text string) string {
	for {
		text = strings.TrimSpace(text)
		skipped := comment.FindString(text)
		if skipped == "" {
			return text
		}
		text = text[len(skipped):]
	}
}

func statementEnd(text string) int {
	at := 0
	for at < len(text) && text[at] != ';' {
		at += tokenLength(text[at:])
	}
	return at
}

func tokenLength(text string) int {
	if skipped := comment.FindString(text); skipped != "" {
		return len(skipped)
	}
	if tag := dollarTag.FindString(text); tag != "" {
		body, _, _ := strings.Cut(text[len(tag):], tag)
		return min(len(body)+2*len(tag), len(text))
	}
	return len(token.FindString(text))
}

// String is the statement as a script would have it.
func (s Statement) String() string {
	if copyIn.MatchString(s.SQL) {
		return s.SQL + ";\n" + s.Input + "\\.\n"
	}
	return s.SQL + "\n;\n"
}

// Run sends the statement alone, so that outside BEGIN it is its own transaction and a CALL may commit.
func (s Statement) Run(ctx context.Context, conn *pgconn.PgConn) (err error) {
	if copyIn.MatchString(s.SQL) {
		_, err = conn.CopyFrom(ctx, strings.NewReader(s.Input), s.SQL)
	} else {
		err = conn.Exec(ctx, s.SQL).Close()
	}
	if err != nil {
		return fmt.Errorf("%.200s: %w", s.SQL, err)
	}
	return nil
}

// Run runs a script's statements in turn, stopping at the first error.
func Run(ctx context.Context, conn *pgconn.PgConn, text string) error {
	for _, statement := range Split(text) {
		if err := statement.Run(ctx, conn); err != nil {
			return err
		}
	}
	return nil
}
