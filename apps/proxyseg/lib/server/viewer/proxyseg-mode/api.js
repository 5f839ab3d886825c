// Requests to the server, about the scan that the page's address names.
export async function request(method, path, body, query = {}) {
  const image = new URLSearchParams(location.search).get("image");
  const isForm = body instanceof FormData;
  const reply = await fetch(`${path}?${new URLSearchParams({ image, ...query })}`, {
    method,
    headers: isForm ? {} : { "content-type": "application/json" },
    body: isForm ? body : JSON.stringify(body),
  }).catch(() => {
    throw new Error("The server cannot be reached. Your work stays on this page; try again.");
  });
  if (!reply.ok) {
    const { detail } = await reply.json().catch(() => ({}));
    throw new Error(detail?.[0]?.msg ?? detail ?? `The server answered ${reply.status}.`);
  }
  return reply;
}

export async function call(...parts) {
  return (await request(...parts)).json();
}

export function openCase(query) {
  location.assign(`/viewer/open?${new URLSearchParams(query)}`);
}
