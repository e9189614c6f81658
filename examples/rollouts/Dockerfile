# One task's image: its repository, committed, on a Debian that has Python and git.
ARG BASE
FROM ${BASE}
ARG TASK
COPY tasks/${TASK}/repo /testbed
WORKDIR /testbed
RUN git init --quiet && git add . && git -c user.name=task -c user.email=task@example.com commit --quiet --message "Start"
