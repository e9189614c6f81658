package httpapi

import (
	"context"
	"net/http"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

type outputInput struct {
	ProcessPath
	Offset      int64   `query:"offset" minimum:"0" doc:"Counts the bytes of both streams."`
	WaitSeconds float64 `query:"wait_seconds" minimum:"0" maximum:"60" doc:"How long to wait for the first byte."`
}

type outputChunk struct {
	Stream string `json:"stream" enum:"stdout,stderr"`
	Offset int64  `json:"offset"`
	Text   string `json:"text"`
	Base64 []byte `json:"base64,omitempty" doc:"The exact bytes, if they are not UTF-8."`
}

type outputPage struct {
	Chunks  []outputChunk  `json:"chunks" nullable:"false"`
	Next    int64          `json:"next" doc:"The offset to ask for next."`
	Skipped int64          `json:"skipped" doc:"How many bytes before the chunks were no longer kept."`
	Done    bool           `json:"done" doc:"The process has ended, and this is the last of its output."`
	Process inside.Process `json:"process"`
}

func asText(data []byte) outputEvent {
	var outcome jobs.Outcome
	outcome.SetOutput(data, nil)
	return outputEvent{outcome.Stdout, outcome.StdoutBase64}
}

func (s *Server) readOutput(
	ctx context.Context, session *inside.Session, input *outputInput,
) (*reply[outputPage], error) {
	output, err := untilDrain(ctx, s, func(ctx context.Context) (inside.Output, error) {
		return session.Output(ctx, input.ID, input.Offset, limits.Seconds(input.WaitSeconds).Duration())
	})
	page := outputPage{
		Chunks: []outputChunk{}, Next: output.Next, Skipped: output.Skipped, Done: output.Done, Process: output.Process,
	}
	for i, chunk := range output.Chunks {
		// A character that the page cuts short is left for the next, unless it is all there is.
		if whole := wholeCharacters(chunk.Data); i == len(output.Chunks)-1 && !output.Done && whole > 0 {
			chunk.Data, page.Next = chunk.Data[:whole], chunk.Offset+int64(whole)
		}
		text := asText(chunk.Data)
		page.Chunks = append(page.Chunks, outputChunk{chunk.Stream, chunk.Offset, text.Text, text.Base64})
	}
	return &reply[outputPage]{page}, err
}

type followInput struct {
	ProcessPath
	Offset int64  `query:"offset" minimum:"0" doc:"Counts the bytes of both streams."`
	After  string `header:"Last-Event-ID" pattern:"^([0-9]{1,18}|end)$" patternDescription:"an event's id" doc:"Resume after this event."`
}

func (s *Server) followProcess(
	ctx context.Context, session *inside.Session, input *followInput,
) (*huma.StreamResponse, error) {
	offset := input.Offset
	if input.After != "" {
		offset, _ = strconv.ParseInt(input.After, 10, 64)
	}
	if process, err := session.Process(ctx, input.ID); err != nil {
		return nil, err
	} else if offset > process.OutputBytes {
		return nil, invalid("query.offset", "is past the end of the process's output")
	}
	return &huma.StreamResponse{Body: func(response huma.Context) {
		if input.After == lastEvent { // this status stops an EventSource from reconnecting
			response.SetStatus(http.StatusNoContent)
			return
		}
		response.BodyWriter().(*pacedWriter).AllowStalls(s.caller(ctx).Tenant)
		s.streamEvents(ctx, response, func(ctx context.Context, stream *eventStream) {
			events := processEvents{stream: stream, held: inside.Chunk{Offset: offset}}
			process, err := session.Follow(ctx, input.ID, offset, events.take)
			if err == nil && events.skipTo(process.OutputBytes) == nil {
				_ = stream.send(lastEvent, "exit", process)
			}
		})
	}}, nil
}

// processEvents sends a process's output as events. An event's id is the offset just past its data.
type processEvents struct {
	stream *eventStream
	// held is what has come and is not yet sent: at most the first bytes of a character.
	held inside.Chunk
}

func (p *processEvents) take(chunk inside.Chunk) error {
	if chunk.Stream != p.held.Stream || chunk.Offset != p.held.Offset+int64(len(p.held.Data)) {
		if err := p.skipTo(chunk.Offset); err != nil {
			return err
		}
	}
	p.held.Stream, p.held.Data = chunk.Stream, append(p.held.Data, chunk.Data...)
	return p.send(wholeCharacters(p.held.Data))
}

func (p *processEvents) send(size int) error {
	if size == 0 {
		return nil
	}
	text := asText(p.held.Data[:size])
	p.held.Data, p.held.Offset = append([]byte(nil), p.held.Data[size:]...), p.held.Offset+int64(size)
	return p.stream.send(strconv.FormatInt(p.held.Offset, 10), p.held.Stream, text)
}

// skipTo sends what is held, and says how much is missing between that and the offset.
func (p *processEvents) skipTo(offset int64) error {
	if err := p.send(len(p.held.Data)); err != nil || offset <= p.held.Offset {
		return err
	}
	skipped := offset - p.held.Offset
	p.held.Offset = offset
	return p.stream.send(strconv.FormatInt(offset, 10), "skipped", map[string]int64{"bytes": skipped})
}
