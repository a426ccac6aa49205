// Calls to the server. A refusal becomes an Error with the server's own words.

export const address = (route, query) => `${route}?${new URLSearchParams(query)}`;

export async function call(method, route, body) {
  const response = await fetch(route, { method, body: body && JSON.stringify(body) });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.status.dd_msg);
  return reply;
}
