package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/trellisc/trellisc/internal/lib/printable"
)

// terminal prints results and diagnostics. Whatever came from a user or a server passes through printable.
type terminal struct {
	stdout *stickyWriter
	stderr io.Writer
	// secrets hides the passwords of the command line, which a message may quote back.
	secrets *strings.Replacer
}

// stickyWriter keeps the first error, so that a result that was cut short is not taken for success.
type stickyWriter struct {
	to  io.Writer
	err error
}

func (w *stickyWriter) Write(p []byte) (n int, err error) {
	if w.err == nil {
		n, w.err = w.to.Write(p)
	}
	return n, w.err
}

// passwordPatterns capture a password with what stands before and after it.
var passwordPatterns = []*regexp.Regexp{
	regexp.MustCompile(`(?s)://[^:/]*(:)(.+)(@)`),
	regexp.MustCompile(`(?is)(password\s*=)(.+)()`),
}

func newTerminal(stdout, stderr io.Writer, args []string) terminal {
	var pairs []string
	for _, arg := range args {
		for _, pattern := range passwordPatterns {
			if parts := pattern.FindStringSubmatch(arg); parts != nil {
				secret, hidden := strings.Join(parts[1:], ""), parts[1]+"xxxxx"+parts[3]
				quoted := strconv.Quote(secret)
				pairs = append(pairs, secret, hidden, quoted[1:len(quoted)-1], hidden)
			}
		}
	}
	return terminal{stdout: &stickyWriter{to: stdout}, stderr: stderr, secrets: strings.NewReplacer(pairs...)}
}

// line prints one line of the result.
func (t terminal) line(format string, args ...any) {
	fmt.Fprintln(t.stdout, printable.Line(fmt.Sprintf(format, args...)))
}

// text prints a result that has lines and tabs of its own.
func (t terminal) text(text string) {
	fmt.Fprintln(t.stdout, printable.Lines(strings.TrimSuffix(text, "\n")))
}

// note prints one line of diagnostics.
func (t terminal) note(format string, args ...any) {
	fmt.Fprintln(t.stderr, printable.Line(t.secrets.Replace(fmt.Sprintf(format, args...))))
}

func (t terminal) table(rows [][]string) {
	table := tabwriter.NewWriter(t.stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		var cells []string
		for _, cell := range row {
			cells = append(cells, printable.Line(cell))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	table.Flush()
}

func (t terminal) printJSON(result any) error {
	encoder := json.NewEncoder(jsonWriter{t.stdout})
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(result)
}

// jsonWriter takes whole JSON values, and escapes the control characters that JSON allows as they are.
type jsonWriter struct{ to io.Writer }

func (w jsonWriter) Write(value []byte) (int, error) {
	var safe []byte
	for _, r := range string(value) {
		if r == '\n' || unicode.IsPrint(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	if _, err := w.to.Write(safe); err != nil {
		return 0, err
	}
	return len(value), nil
}

// complain prints each error that err joins, with what the server added to it.
func (t terminal) complain(err error) {
	for _, err := range split(err) {
		err = connectionError(err)
		server, ok := errors.AsType[*pgconn.PgError](err)
		if !ok {
			t.note("trellisc: %v", err)
			continue
		}
		t.note("trellisc: %s", strings.Replace(err.Error(), server.Severity+": "+server.Message, server.Message, 1))
		for line := range strings.Lines(server.Detail) {
			t.note("  detail: %s", strings.TrimSuffix(line, "\n"))
		}
		if server.Hint != "" {
			t.note("  remedy: %s", server.Hint)
		}
	}
}

// misused explains a wrong command line. Cobra's suggestions take several lines.
func (t terminal) misused(err error, command string) {
	fmt.Fprintln(t.stderr, "trellisc: "+printable.Lines(strings.TrimSpace(t.secrets.Replace(err.Error()))))
	t.note("Run '%s --help' for usage.", command)
}

// split undoes errors.Join.
func split(err error) []error {
	if err == nil {
		return nil
	}
	joined, ok := err.(interface{ Unwrap() []error })
	// An error made with several %w also has parts, but a message of its own.
	if !ok || errors.Join(joined.Unwrap()...).Error() != err.Error() {
		return []error{err}
	}
	var all []error
	for _, part := range joined.Unwrap() {
		all = append(all, split(part)...)
	}
	return all
}

// count is "1 view" or "2 views".
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
