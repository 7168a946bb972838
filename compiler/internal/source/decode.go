package source

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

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
	if wide := wideEncoding(data); wide != nil {
		decoded, err := wide.NewDecoder().Bytes(data)
		if err != nil || isDamaged(wide, data, decoded) {
			return file, file.problem(diag.Invalid, 0, 0, "the file starts as UTF-16 or UTF-32, but does not go on so",
				"save it as UTF-8")
		}
		data = decoded
	} else if declared := declaredEncoding(data); declared != nil {
		data = decodeSingleByte(declared, data)
	}
	file.Text = tidy(strings.TrimLeft(string(data), byteOrderMark))
	if at := strings.IndexByte(file.Text, 0); at >= 0 {
		return file, file.problem(diag.Invalid, at, at+1, "the file holds a NUL byte, which SQL text cannot",
			"remove it, or save the file as UTF-8 text")
	}
	return file, nil
}

func (f *File) problem(class diag.Class, start, end int, message, remedy string) *diag.Problem {
	return &diag.Problem{Class: class, Span: f.Span(start, end), Message: message, Remedy: remedy}
}

// wideEncoding knows UTF-16 and UTF-32 by their marks. Without one, UTF-16 shows
// by its zero bytes, as SQL starts with ASCII.
func wideEncoding(data []byte) encoding.Encoding {
	head := string(data[:min(len(data), 4)])
	switch {
	case len(head) < 2:
		return nil
	case head == "\xff\xfe\x00\x00":
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case head == "\x00\x00\xfe\xff":
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case head[:2] == "\xff\xfe", len(head) == 4 && head[0] != 0 && head[1] == 0 && head[3] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case head[:2] == "\xfe\xff", len(head) == 4 && head[0] == 0 && head[1] != 0 && head[2] == 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return nil
}

// isDamaged reports whether the decoder had to replace anything, which it does without an error.
func isDamaged(wide encoding.Encoding, data, decoded []byte) bool {
	again, err := wide.NewEncoder().Bytes(decoded)
	return err != nil || !bytes.Equal(again, data)
}

var (
	encodingPattern = regexp.MustCompile(`(?im)^(?:SET\s+client_encoding\s*(?:=|TO)|\\encoding)\s*'?(\w+)`)
	charmaps        = map[string]*charmap.Charmap{
		"LATIN1": charmap.ISO8859_1, "LATIN2": charmap.ISO8859_2, "LATIN5": charmap.ISO8859_9,
		"LATIN9": charmap.ISO8859_15, "KOI8R": charmap.KOI8R, "WIN1250": charmap.Windows1250,
		"WIN1251": charmap.Windows1251, "WIN1252": charmap.Windows1252, "WIN1253": charmap.Windows1253,
		"WIN1254": charmap.Windows1254, "WIN1257": charmap.Windows1257,
	}
)

// declaredEncoding returns the encoding that a file which is not UTF-8 declares, as a dump does.
func declaredEncoding(data []byte) *charmap.Charmap {
	if utf8.Valid(data) {
		return nil
	}
	match := encodingPattern.FindSubmatch(data)
	if match == nil {
		return nil
	}
	return charmaps[strings.ToUpper(string(match[1]))]
}

func decodeSingleByte(from *charmap.Charmap, data []byte) []byte {
	decoded := make([]byte, 0, len(data))
	for _, c := range data {
		decoded = utf8.AppendRune(decoded, from.DecodeByte(c))
	}
	return decoded
}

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
