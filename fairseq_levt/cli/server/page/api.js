// Calls the server, and turns each way in which that can fail into a plain message.

const PATIENCE = 10_000; // milliseconds that an answer may take,
const PATIENCE_PER_CHARACTER = 5; // and more for each character of the request

export class Failure extends Error {
  // `mayPass` says that the same request may work later. `status` is that of the server's answer.
  constructor(message, { mayPass = true, status } = {}) {
    super(message);
    Object.assign(this, { mayPass, status });
  }
}

// Returns the JSON at a path, posting any `fields`. An abort by `signal` stops the server's work.
export async function call(path, fields, signal) {
  const body = fields && JSON.stringify(fields);
  const deadline = AbortSignal.timeout(PATIENCE + PATIENCE_PER_CHARACTER * (body?.length ?? 0));
  const request = body ? { method: "POST", headers: { "Content-Type": "application/json" }, body } : {};
  let response, text;
  try {
    response = await fetch(path, { ...request, signal: AbortSignal.any([deadline, signal]) });
    text = await response.text();
  } catch {
    throw new Failure(deadline.aborted ? "The server is not answering." : "The server cannot be reached.");
  }
  const { ok, status } = response;
  const answer = parsed(text);
  if (ok && answer) return answer;
  // Any other body, such as a proxy's error page, is not for the user to read.
  const message = typeof answer?.error === "string" ? answer.error : text.match(/^Error: (.*)$/)?.[1];
  if (message && status < 502) throw new Failure(message, { mayPass: [408, 429].includes(status), status });
  if (status === 413) throw new Failure("The text is too long.", { mayPass: false });
  throw new Failure(ok ? "The server's answer cannot be read." : `The server is not available (status ${status}).`);
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}
