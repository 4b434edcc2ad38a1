// The HTTP API, as any other client sees it.

const KEY = "kiroku-token";

export const token = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export function signIn(value, isKept) {
  (isKept ? localStorage : sessionStorage).setItem(KEY, value);
}

export function signOut() {
  [sessionStorage, localStorage].forEach((storage) => storage.removeItem(KEY));
  dispatchEvent(new Event("signedout"));
}

export async function request(path, { bearer = token(), headers, ...options } = {}) {
  const response = await fetch(`v1/${path}`, { ...options, headers: { authorization: `Bearer ${bearer}`, ...headers } });
  if (response.ok) return response;
  if (response.status === 401 && bearer === token()) signOut();
  const problem = await response.json().catch(() => ({}));
  throw Object.assign(new Error(problem.detail ?? `The server answers ${response.status}.`), { status: response.status });
}

export const get = async (path) => (await request(path)).json();
export const post = async (path, body = {}) => (await request(path, { method: "POST", body: JSON.stringify(body) })).json();

/** A tag for paths, which escapes what is put in. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Calls `refresh` until the signal aborts, never twice at once. Resolves after the first call, to a
 * function that asks for the next one early.
 */
export async function keepFresh(signal, milliseconds, refresh) {
  let [isWanted, wake] = [false, () => {}];
  await refresh();
  (async () => {
    while (!signal.aborted) {
      if (!isWanted) await Promise.race([sleep(milliseconds), new Promise((resolve) => (wake = resolve))]);
      isWanted = false;
      if (signal.aborted || document.hidden) continue;
      const failure = await refresh().then(() => null, (error) => error);
      document.body.classList.toggle("offline", Boolean(failure));
      if (failure && !failure.status && !/fetch|network|load/i.test(failure.message)) reportError(failure);
      await sleep(100);
    }
  })();
  return () => {
    isWanted = true;
    wake();
  };
}

/** Hands each server-sent event of a run to `hear`, with its name, until the run has finished. */
export async function follow(run, after, signal, hear) {
  const response = await request(path`runs/${run}/events?after=${after}`, { signal, headers: { accept: "text/event-stream" } });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const events = (rest + chunk.value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      const field = (name) => event.split("\n").find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
      if (field("data")) hear(field("event"), JSON.parse(field("data")));
    }
  }
}
