package source

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/trellisc/trellisc/compiler/internal/diag"
)

const byteOrderMark = "\uFEFF"

// Read reads and decodes a file. A file that is not SQL text comes with a problem.
func Read(path string) (*File, *diag.Problem, error) {
	in, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = in.Close() }()
	data, err := io.ReadAll(io.LimitReader(in, MaxFileSize+1))
	if err != nil {
		return nil, nil, err
	}
	file, problem := Decode(path, data)
	return file, problem, nil
}

// Decode turns the bytes of a file into text, whatever its byte order mark and
// line ends. Bytes that are not UTF-8 remain only within statements, where Parse reports them.
func Decode(name string, data []byte) (*File, *diag.Problem) {
	file := &File{Name: name}
	switch {
	case len(data) > MaxFileSize:
		return file, file.problem(diag.Unsupported, 0, 0,
			fmt.Sprintf("the file is larger than the limit of %d MiB", MaxFileSize>>20),
			"leave the data out, as pg_dump --schema-only does")
	case bytes.HasPrefix(data, []byte("PGDMP")):
		return file, file.problem(diag.Invalid, 0, 0, "the file is a pg_dump archive, not SQL text",
			"convert it with pg_restore --schema-only --file schema.sql")
	case bytes.HasPrefix(data, []byte("\x1f\x8b")), bytes.HasPrefix(data, []byte("PK\x03\x04")):
		return file, file.problem(diag.Invalid, 0, 0, "the file is compressed", "unpack it first")
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(unmarkedEncoding(data).NewDecoder()), data)
	if err != nil || isDamaged(data, decoded) {
		return file, file.problem(diag.Invalid, 0, 0, "the file starts as UTF-16, but does not go on so", "save it as UTF-8")
	}
	file.Text = tidy(strings.TrimLeft(string(decoded), byteOrderMark))
	if at := strings.IndexByte(file.Text, 0); at >= 0 {
		return file, file.problem(diag.Invalid, at, at+1, "the file holds a NUL byte, which SQL text cannot",
			"remove it, or save the file as UTF-8 text")
	}
	return file, nil
}

func (f *File) problem(class diag.Class, start, end int, message, remedy string) *diag.Problem {
	return &diag.Problem{Class: class, Span: f.Span(start, end), Message: message, Remedy: remedy}
}

// unmarkedEncoding returns the encoding of a file that has no byte order mark. SQL starts with ASCII
// and holds no NUL, so zeros there are halves of UTF-16 characters. A dump declares its encoding.
func unmarkedEncoding(data []byte) encoding.Encoding {
	switch {
	case len(data) < 4:
	case data[0] == 0 && data[2] == 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case data[1] == 0 && data[3] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	if !utf8.Valid(data) {
		if match := encodingPattern.FindSubmatch(data); match != nil {
			return cmp.Or(charmaps[strings.ToUpper(string(match[1]))], encoding.Nop)
		}
	}
	return encoding.Nop
}

// isDamaged reports whether the UTF-16 decoder put U+FFFD in place of what it could not read, which it does without an error.
func isDamaged(data, decoded []byte) bool {
	count := func(in []byte, part string) int { return bytes.Count(in, []byte(part)) }
	return count(data, "\x00") > count(decoded, "\x00") && count(decoded, "\uFFFD") > count(data, "\xff\xfd")+count(data, "\xfd\xff")
}

var (
	encodingPattern = regexp.MustCompile(`(?im)^(?:SET\s+client_encoding\s*(?:=|TO)|\\encoding)\s*'?(\w+)`)
	charmaps        = map[string]encoding.Encoding{
		"LATIN1": charmap.ISO8859_1, "LATIN2": charmap.ISO8859_2, "LATIN5": charmap.ISO8859_9,
		"LATIN9": charmap.ISO8859_15, "KOI8R": charmap.KOI8R, "WIN1250": charmap.Windows1250,
		"WIN1251": charmap.Windows1251, "WIN1252": charmap.Windows1252, "WIN1253": charmap.Windows1253,
		"WIN1254": charmap.Windows1254, "WIN1257": charmap.Windows1257,
	}
)

// tidy makes every line end an LF and every comment valid UTF-8. In a file
// whose lines end in LF, a CR within quotes is data, and stays.
func tidy(text string) string {
	switch feeds := strings.Count(text, "\n"); feeds {
	case 0:
		text = strings.ReplaceAll(text, "\r", "\n")
	case strings.Count(text, "\r\n"):
		text = strings.ReplaceAll(text, "\r\n", "\n")
	}
	// DOS tools end a file with Ctrl-Z.
	text = strings.TrimSuffix(text, "\x1a")
	if !strings.Contains(text, "\r") && utf8.ValidString(text) {
		return text
	}
	var out strings.Builder
	done := 0
	for _, statement := range (&File{Text: text}).Statements() {
		lex := statement.lexer()
		for token := lex.next(); token.Kind != End; token = lex.next() {
			out.WriteString(tidyGap(text[done:token.Start]))
			out.WriteString(token.Text)
			done = token.End()
		}
	}
	return out.String() + tidyGap(text[done:])
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func tidyGap(gap string) string { return strings.ToValidUTF8(lineEnds.Replace(gap), "\uFFFD") }
