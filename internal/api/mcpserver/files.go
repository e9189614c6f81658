package mcpserver

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	// LargestFile bounds one write, and largestPicture one image that is read.
	LargestFile    = 8 * limits.MiB
	largestPicture = 3 * limits.MiB
	// sizeLine is room for the line that comes before a file's bytes.
	sizeLine = 24
)

// The scripts are constant: a path arrives as $1, and content on stdin. They
// refuse FIFOs and devices, which could block or never end.
const (
	locate = `case $1 in "~/"*) file=$HOME/${1#"~/"} ;; /*) file=$1 ;; *) file=./$1 ;; esac
if [ -d "$file" ]; then echo "it is a folder" >&2; exit 1; fi
if [ -e "$file" ] && [ ! -f "$file" ]; then echo "it is not a regular file" >&2; exit 1; fi
`
	writeScript = locate + `mkdir -p "${file%/*}/" && cat >"$file"`
	// readScript prints the size, then the bytes from the one numbered $2, counted from 1.
	readScript = locate + `if [ ! -e "$file" ]; then echo "no such file" >&2; exit 1; fi
wc -c <"$file" && tail -c "+$2" "$file"`
)

var pictureTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

type fileInput struct {
	Path     string `json:"path" jsonschema:"Absolute, or relative to the folder where the sandbox began, whatever cd has done since."`
	Encoding string `json:"encoding,omitempty" jsonschema:"\"text\", the default, or \"base64\" for exact bytes."`
}

func (in *fileInput) check() (isBase64 bool, _ error) {
	const longestPath = 4096
	encoding := strings.ToLower(in.Encoding)
	switch {
	case in.Path == "" || len(in.Path) > longestPath || strings.ContainsRune(in.Path, 0):
		return false, fmt.Errorf("path must have 1 to %d bytes, and no NUL", longestPath)
	case !slices.Contains([]string{"", "text", "utf-8", "utf8", "base64"}, encoding):
		return false, errors.New(`encoding must be "text" or "base64"`)
	}
	return encoding == "base64", nil
}

func fileJob(script string, arguments ...string) jobs.Job {
	return jobs.Job{Command: append([]string{"sh", "-c", script, "sh"}, arguments...)}
}

func (o *outcome) refusal(verb, path string) *mcp.CallToolResult {
	why := strings.TrimSpace(o.Stderr)
	if o.Status != jobs.Failed || why == "" {
		why = o.failure()
	}
	return o.reply(text(fmt.Sprintf("Cannot %s %q: %s", verb, path, why)))
}

type writeInput struct {
	fileInput
	Content string `json:"content" jsonschema:"The whole file."`
}

func (s *session) writeFile(
	ctx context.Context, _ *mcp.CallToolRequest, in writeInput,
) (*mcp.CallToolResult, any, error) {
	audit.Add(ctx, "paths", in.Path)
	isBase64, err := in.check()
	if err != nil {
		return nil, nil, err
	}
	job := fileJob(writeScript, in.Path)
	job.StdinBase64 = []byte(in.Content)
	if isBase64 {
		job.StdinBase64, err = base64.StdEncoding.DecodeString(in.Content)
		if err != nil {
			return nil, nil, fmt.Errorf("content is not base64: %w", err)
		}
	}
	if job.InputBytes() > LargestFile {
		return nil, nil, fmt.Errorf(
			"content is larger than %v; write it as several files, and join them with cat", LargestFile,
		)
	}
	out, err := s.run(ctx, job)
	if err != nil {
		return nil, nil, err
	} else if out.Status != jobs.Succeeded {
		return out.refusal("write", in.Path), nil, nil
	}
	return out.reply(text(fmt.Sprintf("Wrote %d bytes to %q.", job.InputBytes(), in.Path))), nil, nil
}

type readInput struct {
	fileInput
	Offset uint64 `json:"offset,omitempty" jsonschema:"The byte to start at."`
}

func (s *session) readFile(
	ctx context.Context, _ *mcp.CallToolRequest, in readInput,
) (*mcp.CallToolResult, any, error) {
	audit.Add(ctx, "paths", in.Path)
	isBase64, err := in.check()
	if err != nil {
		return nil, nil, err
	}
	part, err := s.readPart(ctx, in.Path, in.Offset, s.maxOutput)
	if err != nil {
		return nil, nil, err
	} else if part.Status != jobs.Succeeded {
		return part.refusal("read", in.Path), nil, nil
	}
	kind := http.DetectContentType(part.data)
	if !isBase64 && in.Offset == 0 && slices.Contains(pictureTypes, kind) && part.size <= uint64(largestPicture) {
		whole := part
		if uint64(len(part.data)) < part.size {
			whole, err = s.readPart(ctx, in.Path, 0, largestPicture)
			if err != nil {
				return nil, nil, err
			}
			part.notes = append(part.notes, whole.notes...)
		}
		if uint64(len(whole.data)) == part.size {
			return part.reply(&mcp.ImageContent{MIMEType: kind, Data: whole.data}), nil, nil
		}
	}
	return part.asText(in.Offset, isBase64, s.maxOutput), nil, nil
}

// filePart is some bytes of a file, and the whole file's size.
type filePart struct {
	*outcome
	data []byte
	size uint64
}

func (s *session) readPart(ctx context.Context, path string, offset uint64, most limits.Bytes) (filePart, error) {
	job := fileJob(readScript, path, strconv.FormatUint(offset+1, 10))
	// The output cap ends the part. That is how a long file should end, and no failure.
	job.MaxOutputBytes, job.OnOutputLimit = most+sizeLine, jobs.OutputStop
	out, err := s.run(ctx, job)
	if err == nil && out.Status == jobs.OutputLimitExceeded {
		out.Status = jobs.Succeeded
	}
	if err != nil || out.Status != jobs.Succeeded {
		return filePart{outcome: out}, err
	}
	stdout, _ := out.Output()
	size, data, _ := strings.Cut(string(stdout), "\n")
	part := filePart{outcome: out, data: []byte(data[:min(len(data), int(most))])}
	part.size, err = strconv.ParseUint(strings.TrimSpace(size), 10, 64)
	if err != nil {
		return part, fmt.Errorf("cannot tell the size of %q", path)
	}
	return part, nil
}

func (p *filePart) asText(offset uint64, isBase64 bool, most limits.Bytes) *mcp.CallToolResult {
	data := p.data
	if offset+uint64(len(data)) < p.size { // the part may end inside a character
		for cut := 1; cut < utf8.UTFMax && cut < len(p.data) && !utf8.Valid(data); cut++ {
			data = p.data[:len(p.data)-cut]
		}
	}
	content := []mcp.Content{text(string(data))}
	if isBase64 || !utf8.Valid(data) || slices.Contains(data, 0) {
		data = p.data[:min(len(p.data), base64.StdEncoding.DecodedLen(int(most)))]
		content = []mcp.Content{text(base64.StdEncoding.EncodeToString(data)), text("[The content is in base64.]")}
	}
	if end := offset + uint64(len(data)); len(data) == 0 {
		content = []mcp.Content{text(fmt.Sprintf("[Nothing to read: the file has %d bytes.]", p.size))}
	} else if end < p.size {
		content = append(content, text(fmt.Sprintf("[The file has %d bytes; continue with offset %d.]", p.size, end)))
	}
	return p.reply(content...)
}
