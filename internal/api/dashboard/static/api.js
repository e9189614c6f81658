const TOKEN = "sandq-token";

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  clear: () => sessionStorage.removeItem(TOKEN),
};

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export async function call(method, route, params = {}, signal = undefined) {
  const request = { method, signal, headers: {} };
  if (token.get()) request.headers.Authorization = `Bearer ${token.get()}`;
  if (method !== "GET") {
    // The server requires a JSON content type, which a cross-site form cannot send (CSRF).
    request.headers["Content-Type"] = "application/json";
    request.body = "{}";
  }
  const response = await fetch(`api/${route}?${new URLSearchParams(params)}`, request).catch(() => {
    throw new Error("the server does not answer");
  });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.detail ?? `the server answered ${response.status}`);
}
